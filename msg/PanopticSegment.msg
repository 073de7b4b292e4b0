# One segment of a panoptic map.

uint16 id            # its value in Panoptic.ids, from 1
uint32 class_id      # stuff classes follow the model's other classes
string class_name
bool is_thing
uint32 instance_id   # a thing's id in ~/instances, which lasts from frame to frame; 0 for stuff
uint32 area          # in pixels
