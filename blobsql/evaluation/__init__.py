"""Measure retrieval quality, against ground-truth labels or people's relevance judgements."""

from blobsql.evaluation.ground_truth import from_folders, from_sql, from_table
from blobsql.evaluation.judged_precision import Verdict, verdicts
from blobsql.evaluation.metrics import Estimate
from blobsql.evaluation.query_sets import RULES, SETS
from blobsql.evaluation.report import Evaluation, Summary, Trial
from blobsql.evaluation.sweep import Sweep, tune
from blobsql.evaluation.trials import evaluate

__all__ = [  # noqa: RUF022
    "evaluate", "tune", "verdicts", "from_folders", "from_sql", "from_table", "RULES", "SETS",
    "Estimate", "Evaluation", "Summary", "Trial", "Sweep", "Verdict",
]  # fmt: skip
