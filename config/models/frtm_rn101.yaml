description: FRTM, ResNet-101
extends: frtm_rn18
weights: https://drive.google.com/open?id=1GqaB80sznVkonprCdYhURwGwqiPRhP-v
backbone: resnet101
backbone_weights: hf://timm/resnet101.tv_in1k/model.safetensors
