# Everything found in one image.

std_msgs/Header header   # copied from the image
uint32 image_width
uint32 image_height
bool keyframe            # false if deep features were propagated from an earlier frame
Instance[] instances     # best score first
