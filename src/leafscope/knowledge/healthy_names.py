"""Word lists from which `labels.is_healthy` recognises the name of a healthy class."""

EXPLICIT_WORDS = {"healthy", "normal", "asymptomatic", "sano", "sana", "sain", "saine", "gesund"}
"""Healthy anywhere in a name, unless one of `NEGATIONS` precedes it."""

NEGATIONS = {"not", "non", "no", "un", "nicht", "niet", "pas", "nao", "não", "tidak"}

CONVENTIONAL_NAMES = """
ok okay good fine fresh clean health hlthy control controls ctrl mock negative neg
negative-control mock-control mock-inoculated water-control uninoculated-control
non-inoculated-control uninfected-control uninoculated non-inoculated not-inoculated
uninfected non-infected not-infected no-infection infection-free uninfested non-infested
no-disease no-diseases non-disease non-diseased not-diseased undiseased without-disease disease-free
no-symptom no-symptoms symptom-free symptomless non-symptomatic no-lesions not-sick
unaffected not-affected undamaged no-damage
sanos sanas saludable saludables bueno buena testigo sin-enfermedad sin-síntomas
saudável saudáveis sadio sadia sadios sadias controle testemunha sem-doença
sains saines témoin sans-maladie sani sanae controllo
gesunde gesunder gesundes gut kontrolle gezond gezonde goed frisk friska terve
zdrowy zdrowa zdrowe zdravý zdravá zdravé zdrav egészséges sănătos sănătoasă sağlıklı
sehat sihat malusog khỏe khỏe-mạnh здоровый здоровая здоровое здоровые здоровий контроль υγιές υγιή
健康 健康叶 健康叶片 健康葉 健康葉片 正常 对照 健全 健全葉 건강 정상
स्वस्थ সুস্থ سليم سليمة سالم בריא ปกติ
"""
"""Healthy only as a whole name, apart from digits and `QUALIFIERS`: `good_rust` is not."""

QUALIFIERS = """
leaf leaves plant plants sample samples image images photo photos class group
hoja hojas planta plantas folha folhas feuille feuilles foglia foglie blatt blätter blad
liść liście yaprak daun dahon lá лист листья
apple banana barley bean beans blueberry cabbage cassava cherry chili chilli citrus cocoa coffee
corn cotton cucumber eggplant grape guava lemon lettuce maize mango okra olive onion orange paddy
pea peach peanut pear pepper potato pumpkin raspberry rice rose sorghum soy soybean squash
strawberry sugarcane sunflower tea tobacco tomato wheat
"""
