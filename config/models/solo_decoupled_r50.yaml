description: Decoupled SOLO as in its paper, ResNet-50
extends: solo_r50
head: decoupled
