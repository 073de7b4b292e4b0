description: UPSNet, ResNet-50, COCO panoptic
family: upsnet
weights: http://www.yuwenxiong.com/pretrained_model/upsnet_resnet_50_coco_90000.pth
classes_of: yolact_base
backbone: resnet50
early_stride: true
pyramid: p2
pooled_context: true
input_size: 1333
short_side: 800
letterbox: true
pixel_mean: [122.7717, 115.9465, 102.9801]
pixel_std: [1, 1, 1]
candidates: 2000
stuff_names: [
  banner, blanket, bridge, cardboard, counter, curtain, door-stuff, floor-wood, flower, fruit, gravel, house, light,
  mirror-stuff, net, pillow, platform, playingfield, railroad, river, road, roof, sand, sea, shelf, snow, stairs,
  tent, towel, wall-brick, wall-stone, wall-tile, wall-wood, water-other, window-blind, window-other, tree-merged,
  fence-merged, ceiling-merged, sky-other-merged, cabinet-merged, table-merged, floor-other-merged, pavement-merged,
  mountain-merged, grass-merged, dirt-merged, paper-merged, food-other-merged, building-other-merged, rock-merged,
  wall-other-merged, rug-merged
]
