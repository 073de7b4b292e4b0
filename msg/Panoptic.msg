# Every pixel's segment, from a panoptic model.

std_msgs/Header header   # copied from the image
sensor_msgs/Image ids    # mono16, in the image's own pixels; 0 is unknown
PanopticSegment[] segments
