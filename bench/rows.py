"""What each row of the tables measures."""

CATBOOST, LIGHTGBM = "CatBoost", "LightGBM"
# Contenders that are shown apart from the main peer.
EXTRA_CONTENDERS = (
    "SVC(probability=True)",
    "Intel's calibrated SVC",
    "torchkm",
    "our backend in your own minimize",
    "the same, with BLAS held to one thread",
)

FITS = {
    "magic": "magic, 8,000 rows, C=10",
    "magic_slow_peers": "magic again, beside a slow peer",
    "magic_weak_penalty": "magic, C=1000",
    "small": "magic, 150 rows",
    "pendigits": "pendigits, 7,494 rows, 10 classes, C=100",
    "pendigits_noisy": "pendigits, a fifth of its labels shuffled",
    "pendigits_strong_penalty": "pendigits, C=0.01",
    "letter": "letter, 16,000 rows, 26 classes, C=100",
    "adult": "adult, 10,000 rows, d=108, C=10",
    "ijcnn1": "ijcnn1, 12,000 rows, 10% in one class, C=100",
    "predict": "`predict_proba`: 4,000 rows, on magic's 8,000",
    "landmarks": "cod_rna, 55,000 rows, 2,000 landmarks, C=10",
    "tune": "`tune`: phoneme, 4,000 rows",
}

BACKEND = {
    "gram_16": "`gram`: 8,000 rows, d=16",
    "gram_128": "`gram`: d=128",
    "gram_784": "`gram`: d=784",
    "gram_polynomial": "`gram`: `Polynomial(2)`, d=2",
    "gram_laplacian": "`gram`: `Laplacian`, d=128",
    "matmul": "`kernel_matmul`: 8,000², d=16, one vector",
    "loss_8000": "`loss_and_grad`: 8,000 rows",
    "loss_150": "`loss_and_grad`: 150 rows",
    "rings": "Gram and 20 BFGS steps: the rings, 150 rows",
    "rings_certified": "The rings by a certified `fit`, against the same NumPy",
    "descent": "Gram and 100 L-BFGS-B steps: phoneme, 4,000 rows",
}

SERVING = {
    "one_row_10": "8,000 centers, d=10",
    "one_row_57": "3,600 centers, d=57",
    "one_row_784": "4,000 centers, d=784",
    "one_row_table": "`learn` on adult, compressed; a list of cells",
    "one_row_frame": "the same; a pandas frame",
    "one_row_dict": "`learn` on adult as it is; a dict, and for CatBoost a list",
}

MOLECULES = {
    "gapped": "`gram`: `GappedKmer(10, 6)`, ctcf's 2,000 sequences",
    "bits": "`gram`: `Tanimoto`, tox21's 7,823 fingerprints, from bytes",
    "labels_fit": "`fit`: tox21's twelve labels",
    "labels_predict": "`predict_proba`: the same",
}

SCALE = {
    "exact_large": "Exact `fit`: 50,000 rows, d=10",
    "landmarks_large": "`fit`: 1,000,000 rows, d=16, 2,000 landmarks",
    "learn_large": "`learn`: 1,000,000 rows, 20 mixed columns",
    "predict_large": "`predict_proba`: 1,000,000 rows",
    "sparse": "Exact `fit`: sparse, 20,000 × 100,000, `Cosine`",
    "sequences_large": "Exact `fit`: 100,000 sequences of 100 letters, `GappedKmer`",
    "many_classes": "`fit`: 2,000 rows, 300 classes",
    "tune_classes": "`tune`: pendigits",
    "skin landmarks": "`fit`: skin, 241,057 rows, mostly repeats, 2,000 landmarks",
    "letter landmarks": "`fit`: letter, 16,000 rows, 26 classes, 2,000 landmarks",
    "posterior": "`posterior` and 400 variances: 4,000 rows",
    "Dask": "The million rows, streamed on two one-thread Dask workers",
    "busy": "`fit`: 2,500 rows, on two threads beside three busy programs",
    "gram_widths": "`gram`: d=128, a width for each feature",
    "gram_threads": "`gram`: d=128, on two threads",
    "matmul_threads": "`kernel_matmul` on two threads",
    "import": "`import kernlogit`",
}

COLUMNS = {
    "alzheimers_folds": "alzheimers in three folds: 222 rows, 130 columns",
    "qsar_biodeg_folds": "qsar_biodeg in three folds: 703 rows, 41 columns",
    "khan_genes_folds": "khan_genes in three folds: 55 rows, 2,308 columns",
    "steps_threads": "heloc: the kernel's steps alone",
    "sequence_column": "ctcf's 2,000 sequences, beside five columns of noise",
    "letters_100": "200 generated DNA sequences of 100 letters",
    "letters_1000": "The same with 1,000 letters",
    "bbbp_column": "bbbp's fingerprints as one column",
    "bace_column": "bace's fingerprints as one column",
    "text_30000": "30,000 generated rows with 20 words each, and 5,000 levels",
    "text_300000": "The same with 300,000 rows and 50,000 levels",
}

REASONS = {
    "explain": "`explain`: 100 rows of credit_data against 100",
    "explain_7": "The same on seven of its columns",
    "importances_learned": "`importances` after `learn`: 2,000 rows, 2,000 columns",
    "importances_fitted": "`importances` after `fit` on the same",
    "monotone_credit_data": "`learn` with 5 monotone columns: credit_data",
    "monotone_give_me_credit": "The same: give_me_credit, 12,000 rows",
    "monotone_heloc": "With 6: heloc",
}

TABLES = {
    "small_tables": [
        *("adult", "attrition", "bank", "bank_churn", "beps", "cells", "chile", "churn"),
        *("credit_data", "credit_g", "diamonds_cut", "electricity", "email", "hmda", "hpc"),
        *("hypothyroid", "magic", "oj", "phoneme", "pima", "segment", "soybean", "spambase"),
        *("telco", "vehicle", "wine_white"),
    ],
    "mid_tables": [
        *("bank_full", "coupon", "credit_card_default", "give_me_credit", "heloc", "hr_analytics"),
        *("jm1", "online_shoppers", "polish_bankruptcy", "students_dropout"),
    ],
    "class_tables": [
        *("bundesliga", "chess_endgame", "leaves", "nls_union", "police_force", "rodents"),
        *("storms", "vowel"),
    ],
    "large_tables": ["airline_satisfaction", "flights_delay", "hotel_bookings", "weather_aus"],
    "wide_tables": ["alzheimers", "hiva", "khan_genes", "qsar_biodeg"],
    "level_tables": ["amazon_access", "bird_strikes", "fine_foods", "insteval", "nace_sections"],
}
TABLE_HEADLINES = {
    "small_tables": "26 of up to 3,800 rows",
    "mid_tables": "10 of 3,000 to 60,000 rows",
    "class_tables": "8 with many classes, dates or groups",
    "large_tables": "4 hard ones of 60,000 rows",
    "wide_tables": "4 of 41 to 2,308 columns",
    "level_tables": "5 with prose or many levels",
    "number_tables": "5 large ones of plain numbers",
}
ORDINARY = "small_tables", "mid_tables", "class_tables"
# `learn` takes over ten seconds on these, so they get one seed.
SLOW_TABLES = "chess_endgame", "rodents"
HEADLINES = {
    "magic": "`fit`: 8,000 rows",
    "magic_slow_peers": "`fit`: 8,000 rows",
    "tune": "`tune`: 4,000 rows",
}
