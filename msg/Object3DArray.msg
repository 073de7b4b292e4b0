# One object for each instance of the InstanceArray with this header, in the same order.

std_msgs/Header header   # copied from the image
Object3D[] objects
