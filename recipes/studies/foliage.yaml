# Does it help to lay lab leaves on foliage? DATA holds plantdoc/ and plantvillage/.
field: $DATA/plantdoc
lab: $DATA/plantvillage
preset: small
seeds: [0, 1, 2]

classifiers: [leafscope, {method: leafscope, foliage: true, name: leafscope with foliage}]
arms: lab+field
shares: [0.1, 1]
