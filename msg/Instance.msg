# One object, in the pixels of its source image.

uint8 TRACKED = 0
uint8 OCCLUDED = 1   # not seen in this frame, but still looked for
uint8 LOST = 2       # given up

uint32 id          # its value in ~/instance_image, from 1; an object keeps it from frame to frame
uint32 class_id    # from 0; its value in ~/class_image is one more
string class_name
float32 score      # 0 to 1

# The detected box, or where a track was last seen.
float32 x_min
float32 y_min
float32 x_max
float32 y_max

# A rectangle that holds the whole mask. It can be empty, and can reach a little past the box.
uint16 mask_x
uint16 mask_y
uint16 mask_width
uint16 mask_height

# That rectangle row by row with no padding, one bit a pixel, most significant bit first.
uint8[] mask

uint8 state        # only a tracker reports objects that are not TRACKED; their masks are empty
