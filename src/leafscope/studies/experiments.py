"""The three experiments, each of which gives one table.

Titles, captions and cell texts are stored in `study.json` and `study.csv`.
"""

from pathlib import Path

from leafscope.diagnosis.manifest import BaselineTarget
from leafscope.studies.arms import StudyArms
from leafscope.studies.config import LAB_ARM, MIXED_ARM
from leafscope.studies.records import ExperimentRunner, Record, measure_costs
from leafscope.studies.results import StudyRow, StudyTable, average_estimates, estimate_top1

_DETECTION_TITLES = {"class_map50": "Disease mAP50", "class_precision": "Disease precision"}
_DETECTION_TITLES |= {"leaf_ap50": "Leaf AP50", "leaf_precision": "Leaf precision"}
_TOP1_TITLES = {"photo_top1": "Photo top-1", "top1": "Top-1 on true boxes"}
_GAIN_TITLES = {"Field valid": "Gain, valid", "Field test": "Gain, test"}


def compare_training_data(runner: ExperimentRunner, arms: StudyArms) -> StudyTable:
    """Run the lab-to-field experiment: each classifier on each arm's training data."""
    config, field, rows = runner.config, arms.field, []
    splits = {"Lab valid": arms.lab.valid, "Field valid": field.valid, "Field test": field.test}
    # The arm without synthetic images comes first, because it is the others' control.
    names = sorted(dict.fromkeys(config.selected_arms), key=lambda name: name != MIXED_ARM)
    cases = [(LAB_ARM, 0.0)] * (LAB_ARM in names)
    cases += [(arm, fraction) for fraction in config.shares for arm in names if arm != LAB_ARM]
    for method in config.classifiers:
        controls = {}
        for arm, fraction in cases:
            runner.log(f"{method.title}: {arm}, with {fraction:.0%} of the field photos")
            runs = ((arms.list_sources(arm, fraction, seed), seed) for seed in config.seeds)
            records = [runner.run_classification(method, *run, splits) for run in runs]
            hits = {name: [r["hits"][name] for r in records] for name in splits if splits[name]}
            metrics = {name: estimate_top1(counts) for name, counts in hits.items()}
            if arm == MIXED_ARM:
                controls[fraction] = hits
            elif control := controls.get(fraction):
                for name in filter(hits.__contains__, _GAIN_TITLES):
                    metrics[_GAIN_TITLES[name]] = estimate_top1(hits[name], control[name])
            data = arm if arm in (LAB_ARM, MIXED_ARM) else f"{MIXED_ARM}+{arm}"
            cells = {"Method": method.title, "Trained on": data, "Field photos": f"{fraction:.0%}"}
            rows.append(StudyRow(cells, metrics, measure_costs(records[0], field.test)))
    caption = (
        f"Top-1 in percent on the true boxes of the {len(arms.labels)} classes that {field.name} "
        f"and {arms.lab.name} share. A gain is over {MIXED_ARM} with the same field photos."
    )
    return StudyTable("From the lab to the field", caption, ("Field valid", "Field test"), rows)


def compare_detectors(runner: ExperimentRunner) -> StudyTable:
    """Train each detector for each of its targets, and list the finished models after them."""
    config, rows = runner.config, []
    for method in config.detectors:
        for target in method.targets:
            records = [runner.run_end_to_end(method, target, seed) for seed in config.seeds]
            cells = {"Method": method.title, "Trained for": target}
            rows.append(_create_row(runner, cells, records, _DETECTION_TITLES))
    for name in config.models:
        cells, record = {"Method": Path(name).name, "Trained for": ""}, runner.run_pretrained(name)
        rows.append(_create_row(runner, cells, [record], _DETECTION_TITLES))
    caption = (
        f"Percent on the test split of {runner.field.name}, at IoU 0.5. Precision is "
        "TP / (TP + FP), which the paper calls AP. A detector that was trained for leaves alone "
        "has a row of its own."
    )
    return StudyTable("Detectors", caption, ("Disease mAP50", "Leaf AP50"), rows)


def compare_two_stage_methods(runner: ExperimentRunner) -> StudyTable:
    """Compare methods that detect leaves first with classifiers of the whole photo."""
    config, rows, all_titles = runner.config, [], _TOP1_TITLES | _DETECTION_TITLES
    for method in config.two_stage:
        is_classifier = method.list_configs(config.preset)[0].kind == "classifier"
        target: BaselineTarget = "photos" if is_classifier else "classes"
        records = [runner.run_end_to_end(method, target, seed) for seed in config.seeds]
        unit = "the whole photo" if is_classifier else "each leaf"
        titles = _TOP1_TITLES if is_classifier else all_titles
        rows.append(_create_row(runner, {"Method": method.title, "Reads": unit}, records, titles))
    for name in config.models:
        cells = {"Method": Path(name).name, "Reads": ""}
        rows.append(_create_row(runner, cells, [runner.run_pretrained(name)], all_titles))
    caption = (
        f"Percent on the test split of {runner.field.name}, at IoU 0.5. "
        "A photo is right when its best guess is one of its labels."
    )
    plotted = tuple(_TOP1_TITLES.values())
    return StudyTable("Two stages against the whole photo", caption, plotted, rows)


def _create_row(
    runner: ExperimentRunner, cells: dict[str, str], records: list[Record], titles: dict[str, str]
) -> StudyRow:
    """Average those metrics in `titles` that `records`, one for each seed, contain."""
    keys = [key for key in titles if key in records[0]["metrics"]]
    metrics = {titles[key]: average_estimates([r["metrics"][key] for r in records]) for key in keys}
    return StudyRow(cells, metrics, measure_costs(records[0], runner.field.test))
