"""The words that give a search its structure. Any other word is taken to name or describe a thing.

English has all the classes. Other languages have "and", "or", "with", "without" and articles,
leaving out those that are also common English words, such as the Dutch "of".
"""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


AND = _words("and & + und et y e ed en och og и і και và dan ve و और 和 与 與 と 그리고")
OR = _words(
    "or nor oder ou o oppure eller lub albo nebo или або hoặc atau veya أو या 或 或者 または 또는"
)
WITH = _words("with w/ mit avec con com met med с со với dengan مع")

# "No" and "not" usually exclude one thing, and "without" often a list of them.
NO = _words("no not neither kein keine keinen pas niet geen не")
WITHOUT = _words(
    "without w/o except excluding ohne sans sin senza sem zonder utan uden uten bez без χωρίς "
    "tanpa بدون بلا 没有 沒有 不含 不带"
)
# These mean "without", and follow what they exclude.
WITHOUT_AFTER = _words("なし 無し 抜き のない のいない がいない 없는 없이 olmadan olmayan बिना")
NOBODY = _words("nobody no-one noone")
# "Comic sans" and "original sin" exclude nothing, so these count only between two other words.
ALSO_ENGLISH = _words("sans sin sem pas met con com med dan ed en e o y ve og")

ARTICLES = _words(
    "a an the some any all both my our your his her its their this these those several many few "
    "lots lot ein eine einen einem einer der das dem un une des du de le la les una unos unas el "
    "los las uno il um uma een het"
)
PREPOSITIONS = _words(
    "about above across after against along alongside amid among amongst around as at atop before "
    "behind below beneath beside besides between beyond by close down during for from in inside "
    "into like near nearby next of off on onto out outside over past through to together toward "
    "towards under underneath up upon within"
)
# After a preposition these are part of it, as in "in front of".
POSITIONS = _words("front top side middle back edge bottom end corner")
# Before "of" these say how much there is of a thing, as in "a herd of cows".
QUANTITIES = _words(
    "pair couple group groups bunch bunches herd flock pile piles stack stacks row rows set number "
    "variety assortment piece pieces slice slices kind kinds type types"
)
OTHER_FUNCTION_WORDS = _words(
    "am is are was were be been being has have had do does did will would could should there here "
    "it it's he she they them him we you i me that which who whose what where when while but so "
    "very just only also each other another itself something someone's aber mais pero ma mas но"
)

# A word in -ing or -ed that follows a noun is taken as a verb, and so are these.
VERBS = _words(
    "sit sits stands hold holds ride rides walk walks look looks eat eats play plays lie lies lay "
    "lays flies wear wears carry carries pose poses wait waits runs jumps hangs takes makes "
    "gets goes prepares throws catches hits cuts rests grazes graze contains shows has seen shown "
    "made held hung sat taken"
)
NOUNS_LIKE_VERBS = _words(
    "awning bedding building ceiling clothing drawing dressing duckling dumpling earring evening "
    "frosting icing king lightning morning painting pudding railing ring sling spring string swing "
    "thing topping wedding wing bed sled shed seed reed weed seaweed moped speed"
)

# A word in -ing after one of these starts a name, as in "wooden dining table".
ADJECTIVES = _words(
    "black blue brown green grey gray orange pink purple red white yellow gold golden silver beige "
    "dark light bright pale colorful colourful big large small little tiny tall long short old "
    "young new modern wooden metal plastic empty"
)
# These describe a picture as a whole, so none of its regions is asked to look like them.
PICTURE_WORDS = _words(
    "screenshot screenshots screengrab receipt receipts document documents invoice invoices scan "
    "scans drawing drawings sketch sketches illustration illustrations cartoon cartoons diagram "
    "diagrams meme memes collage portrait portraits selfie selfies closeup close-up macro panorama "
    "landscape landscapes scene view blur blurry blurred greyscale grayscale monochrome sepia b&w "
    "black-and-white overexposed underexposed background foreground night nighttime daytime "
    "indoor indoors outdoor outdoors focus dawn dusk"
)
# These say only that pictures are wanted, as in "photos of a dog".
FILLER = _words(
    "photo photos photograph photographs picture pictures pic pics image images shot shots "
    "snapshot snapshots"
)

NUMBERS = {
    word: number
    for number, word in enumerate(
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 1
    )
} | {"single": 1}
# What may come before a number, and the comparison that it stands for.
COMPARISONS = {
    ("exactly",): "=",
    ("at", "least"): ">=",
    ("more", "than"): ">",
    ("at", "most"): "<=",
    ("up", "to"): "<=",
    ("fewer", "than"): "<",
    ("less", "than"): "<",
}
IRREGULAR_PLURALS = {
    "people": "person",
    "men": "man",
    "women": "woman",
    "children": "child",
    "kids": "child",
    "mice": "mouse",
    "geese": "goose",
    "feet": "foot",
    "sheep": "sheep",
    "deer": "deer",
    "fish": "fish",
}
