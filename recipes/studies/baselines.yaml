# The figures in docs/accuracy.md. DATA holds plantdoc/ and plantvillage/.
field: $DATA/plantdoc
lab: $DATA/plantvillage
preset: small
precision: bf16-mixed

classifiers:
  - leafscope
  - {method: leafscope, foliage: true, name: leafscope with foliage}
  - {method: resnet18, steps: 300}
detectors:
  - {method: yolov3, targets: classes}
  - {method: faster-rcnn-fpn, targets: classes}
  - {method: ssd513, targets: leaves, epochs: 2}
two_stage:
  - plantdiseasenet
  - {method: resnet18, steps: 200, side: 160}
models: field
