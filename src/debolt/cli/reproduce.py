"""debolt reproduce."""

from dataclasses import asdict
from pathlib import Path

from debolt.cli.denoise_model import report_text
from debolt.cli.printing import json_text, table_text
from debolt.io.files.atomic import check_output, replacing
from debolt.io.noise import stored
from debolt.tasks import plots
from debolt.tasks.experiments import faces as face_sets
from debolt.tasks.experiments import talk


def run(experiment: str, data: Path | None, folder: Path, quick: bool, seed: int) -> None:
    """Rerun an experiment, and write its figure, its models and a report to a folder."""
    faces = getattr(face_sets, experiment)(data)
    design = (talk.QUICK_DESIGNS if quick else talk.DESIGNS)[experiment]
    folder.mkdir(parents=True, exist_ok=True)
    check_output(folder / "report.txt", [data] if data else [])
    report = talk.run(faces, design, seed, lambda key, model: model.save(folder / f"{key}.safetensors"))

    shown = [report.entries[key] for key in ("noisy", *(f"beta-{beta:g}" for beta in design.betas), "chosen")]
    panels = [(entry.name, entry.images) for entry in shown]
    with replacing(folder / "figure.png") as draft:
        plots.draw_panels(draft, panels, columns=2, across=6 if experiment == "lfw" else 4, limits=faces.limits)
    rows = [
        {
            "key": key,
            "name": entry.name,
            **entry.measures,
            "log_likelihood": entry.log_likelihood,
            "converged": entry.converged,
        }
        for key, entry in report.entries.items()
    ]
    choice = None
    if report.choice is not None:
        choice = asdict(report.choice) | {"noise": stored.to_facts(report.choice.noise)}
    text = _text(report, faces.scale, design.seeds)
    facts = {"experiment": experiment, "scale": faces.scale, "design": asdict(design), "rows": rows, "choice": choice}
    for name, content in (("report.txt", text), ("report.json", json_text(facts))):
        with replacing(folder / name) as draft:
            draft.write_text(content + "\n", encoding="utf-8")
    print(f"{text}\nWrote the figure, the models and this report to {folder}.")


def _text(report: talk.Report, scale: str, seeds: int) -> str:
    rows = []
    for entry in report.entries.values():
        measures = ["{:.4g} ± {:.2g}".format(*entry.measures[name]) for name in talk.MEASURES]
        rows.append([entry.name, *measures, _likelihood_text(entry)])
    header = ["samples of", "Fréchet distance", "two-sample accuracy", "nearest training face", "log-likelihood"]
    lines = [
        f"Scale: {scale}.",
        table_text(header, rows),
        f"± is the standard deviation over {seeds} sets of samples.",
        "Lower is better in the first two columns, which compare with held-out faces.",
        "A nearest distance well under the floor's, which is of held-out faces, shows copying.",
        f"Log-likelihood is in nats a held-out face. {_likelihood_verdict(report)}",
    ]
    if report.check is not None:
        lines.append(report_text(report.check, report.choice))
    return "\n".join(lines)


def _likelihood_text(entry: talk.Entry) -> str:
    if entry.log_likelihood is None:
        return ""
    text = "{:.1f} ± {:.1f}".format(*entry.log_likelihood)
    if not entry.converged:
        text += " (not converged)"
    return text


def _likelihood_verdict(report: talk.Report) -> str:
    scores = {entry.name: entry.log_likelihood[0] for entry in report.entries.values() if entry.log_likelihood}
    before = scores[report.entries["noisy"].name]
    fell = [name for name, score in scores.items() if name.startswith("denoised") and score < before]
    if not fell:
        return "It didn't fall."
    return f"It fell for: {'; '.join(fell)}. One β on every axis removes detail that real faces have."
