# Do synthetic pictures help? DATA holds plantdoc/, plantvillage/ and plantvillage-leaf-masks/.
# First: leafscope synth train $DATA/plantvillage --method dcgan --preset small --out $WORK/dcgan
field: $DATA/plantdoc
lab: $DATA/plantvillage
preset: small
seeds: [0, 1, 2]

classifiers: leafscope
arms: [lab+field, gan, gated, scenes]
shares: [0.1, 1]
synthetic:
  gan: {generator: $WORK/dcgan, gate: false, most: 150}
  gated: {generator: $WORK/dcgan, most: 150}
  scenes: {scenes: 520, masks: $DATA/plantvillage-leaf-masks}
