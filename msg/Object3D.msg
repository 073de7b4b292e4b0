# The visible surface of one instance, in metres, in the image's optical frame: x right, y down, z forward.

uint32 id            # as in its Instance
uint32 class_id
string class_name
float32 score

float32 valid_share  # of its mask's pixels, that have a depth reading

# Its rows in the cloud on ~/points. With too little depth there are none, and all that follows is NaN.
uint32 first_point
uint32 point_count

geometry_msgs/Point centroid
geometry_msgs/Pose box_pose      # x along the long side, y along the short one, z the normal towards the camera
geometry_msgs/Vector3 box_size
