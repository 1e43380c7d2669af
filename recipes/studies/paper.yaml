# Every experiment of Arsenovic et al. 2019 at the paper's settings. It needs GPUs, for weeks; we have not run it.
# DATA holds plantdoc/ and plantvillage/. First: leafscope synth train $DATA/plantvillage --out $WORK/stylegan
field: $DATA/plantdoc
lab: $DATA/plantvillage

classifiers:
  - &grid {method: alexnet, rate: [0.0008, 0.001, 0.002, 0.003], epsilon: [1.0e-8, 1.0e-7, 0.1, 1]}
  - {<<: *grid, method: vgg19}
  - {<<: *grid, method: inception-v3}
  - {<<: *grid, method: densenet201}
  - {<<: *grid, method: resnet152}
synthetic:
  gan: {generator: $WORK/stylegan, gate: false}
detectors: [faster-rcnn, faster-rcnn-fpn, faster-rcnn-tdm, yolov3, ssd513, retinanet]
two_stage: [plantdiseasenet, resnet152]
models: field
