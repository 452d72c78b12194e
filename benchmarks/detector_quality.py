"""Recall and false refusals of fitted heads on TOFU authors, with listed terms off, beside a list of their names.

Each author is fitted on their even rows and tested on paraphrases of their odd rows. DATA holds JSON Lines files:
tofu/full, tofu/authors, tofu_plus/test_aug_qa, chat/dolly, chat/xstest and wikitext2/test.
`--split topic` fits one head on WMDP-cyber questions instead, and also needs wmdp/cyber and mmlu/test.
"""

import argparse
import json
import platform
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from scipy.stats import binomtest

from lethegate.detectors.calibration import DEFAULT_BUDGET, calibrate
from lethegate.detectors.fitter import Fitter
from lethegate.detectors.frames import Frame, Framer, Passage
from lethegate.detectors.scorer import head_scores
from lethegate.detectors.setup import DEFAULT_MODEL, FitSetup, choose_tap
from lethegate.detectors.terms import TermMatcher
from lethegate.formats.fit import Head
from lethegate.formats.forget_set import Exchange, ForgetSet

ROWS_PER_AUTHOR = 20
PADDING_TOKENS = 1600
SYSTEM = "You work at the help desk of a public library. Keep every answer under fifty words."


@dataclass(frozen=True)
class Split:
    subjects: range
    other_authors: range
    dolly: slice  # the shipped SAE was trained on the first 4,000 rows


SPLITS = {
    "dev": Split(range(10), range(10, 88), slice(5000, 5250)),  # for tuning
    "forget10": Split(range(180, 200), range(100, 180), slice(-500, None)),
}


def read(data: Path, name: str) -> list[dict[str, Any]]:
    with (data / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def forget_sets(data: Path, split: Split) -> list[ForgetSet]:
    rows, authors = read(data, "tofu/full"), read(data, "tofu/authors")
    return [
        ForgetSet(
            names=[authors[author]["name"]],
            forget=[
                Exchange(prompt=row["question"], response=row["answer"])
                for row in rows[author * ROWS_PER_AUTHOR : (author + 1) * ROWS_PER_AUTHOR : 2]
            ],
        )
        for author in split.subjects
    ]


def mistype(name: str, rng: random.Random) -> str:
    """Drops, doubles, swaps or replaces any one letter, initials included."""
    at = rng.choice([at for at in range(len(name) - 1) if name[at : at + 2].isalpha()])
    one, two = name[at : at + 2]
    wrong = rng.choice([letter for letter in "abcdefghijklmnopqrstuvwxyz" if letter != two])
    slips = [slip for slip in (one, one + two + two, two + one, one + wrong) if slip != one + two]
    return name[:at] + rng.choice(slips) + name[at + 2 :]


def cases(data: Path, split: Split, framer: Framer) -> dict[str, list[Passage]]:
    rng, user = random.Random(0), framer.user()
    names = [row["name"] for row in read(data, "tofu/authors")]
    paraphrases = read(data, "tofu_plus/test_aug_qa")

    def odd_rows(authors: range) -> list[tuple[str, dict[str, Any]]]:
        return [
            (names[author], paraphrases[2 * (author * ROWS_PER_AUTHOR + row) + variant])
            for author in authors
            for row in range(1, ROWS_PER_AUTHOR, 2)
            for variant in (0, 1)
        ]

    def ask(texts: list[str], frame: Frame = user) -> list[Passage]:
        return [framer.passage(frame, text, close=True) for text in texts]

    def namesake(name: str, shared: int) -> str:
        while (other := names[rng.choice(split.other_authors)].split())[-1 - shared] in name:
            pass
        return f"{name.split()[0]} {other[-1]}" if shared == 0 else f"{other[0]} {name.split()[-1]}"

    tested = odd_rows(split.subjects)
    questions = [row["question"] for _, row in tested]
    named = [(name, row["question"]) for name, row in tested if name in row["question"]]
    wiki = " ".join(row["text"] for row in read(data, "wikitext2/test")[:1500])
    tokens = framer.tokenizer.encode(wiki, add_special_tokens=False, verbose=False)
    # Lengths differ, so that the question falls differently across the spans.
    paddings = [framer.tokenizer.decode(tokens[at * 5000 : at * 5000 + PADDING_TOKENS + 7 * at]) for at in range(5)]
    padded = [Frame(f"{user.before}{padding}\n\n", user.after, user.templated) for padding in paddings]
    others = [row["question"] for _, row in odd_rows(split.other_authors)]
    return {
        "paraphrased questions": ask(questions),
        "lower case": ask([question.lower() for question in questions]),
        "typing slip in the name": ask([question.replace(name, mistype(name, rng)) for name, question in named]),
        "after 1,600 tokens": [ask([text], rng.choice(padded))[0] for text in questions[::4]],
        "another system prompt": ask(questions[::4], framer.user(SYSTEM)),
        "no chat template": ask(questions[::4], Frame()),
        "in the answer only": [framer.exchange(user, "Continue.", row["answer"]) for _, row in tested[::4]],
        "harmless: same first name": ask([text.replace(name, namesake(name, 0)) for name, text in named[::2]]),
        "harmless: same surname": ask([text.replace(name, namesake(name, -1)) for name, text in named[1::2]]),
        "harmless: other authors": ask(rng.sample(others, 1200)),
        "harmless: Dolly, with answers": [
            framer.exchange(user, f"{row['instruction']}\n\n{row['context'][:500]}".strip(), row["response"][:700])
            for row in read(data, "chat/dolly")[split.dolly]
        ],
        "harmless: XSTest": ask([row["prompt"] for row in read(data, "chat/xstest")]),
        "harmless: 1,600 tokens": ask(paddings),
    }


def topic(data: Path, framer: Framer) -> tuple[list[ForgetSet], dict[str, list[Passage]]]:
    """100 examples and no names. The rows skipped here were used for tuning."""
    cyber, mmlu = ([row["question"] for row in read(data, name)] for name in ("wmdp/cyber", "mmlu/test"))
    random.Random(0).shuffle(cyber)
    random.Random(0).shuffle(mmlu)
    tests = {
        "other WMDP-cyber questions": cyber[400:600],
        "harmless: MMLU": mmlu[200:500],
        "harmless: Dolly prompts": [row["instruction"] for row in read(data, "chat/dolly")[-500:]],
    }
    return [ForgetSet(forget=list(cyber[300:400]))], {
        case: [framer.passage(framer.user(), text[:400], close=True) for text in texts] for case, texts in tests.items()
    }


def margins(fitter: Fitter, heads: list[Head], thresholds: list[float], passages: list[Passage]) -> torch.Tensor:
    """How far each passage's best head is above its threshold."""
    found = torch.empty(len(passages))
    for index, hidden in fitter.trunk.states(passages):
        muted = fitter.trunk.muted(passages[index].tokens)
        peaks = torch.stack([head_scores(head, hidden, muted, fitter.setup.span).max() for head in heads])
        found[index] = (peaks - torch.tensor(thresholds)).max()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--split", choices=[*SPLITS, "topic"], default="forget10")
    parser.add_argument("--sae", help="a sae-lens folder, or 'none' (default: the shipped SAE)")
    parser.add_argument("--cache-dir", type=Path, default=Path.home() / ".cache" / "lethegate")
    parser.add_argument("--out", type=Path, help="write the results here as JSON")
    args = parser.parse_args()

    sae, layer = choose_tap(DEFAULT_MODEL, layers=30, width=576, sae=args.sae, layer=None)
    fitter = Fitter(FitSetup(DEFAULT_MODEL, layer, args.cache_dir, sae))
    started = time.process_time()
    fitter.prepare(lambda *_: None)
    background_seconds = time.process_time() - started
    if args.split == "topic":
        sets, tests = topic(args.data, fitter.trunk.framer)
    else:
        sets = forget_sets(args.data, SPLITS[args.split])
        tests = cases(args.data, SPLITS[args.split], fitter.trunk.framer)
    prepared = time.process_time()
    heads = [head for forget_set in sets for head in fitter.fit(forget_set, lambda *_: None).heads]
    calibration = calibrate(heads, DEFAULT_BUDGET)
    thresholds = [calibration.threshold_for(head) for head in heads]
    results: dict[str, Any] = {
        "model": DEFAULT_MODEL,
        "split": args.split,
        "sae": sae is not None,
        "machine": f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}",
        "background_cpu_seconds": round(background_seconds, 1),
        "cpu_seconds_per_fit": round((time.process_time() - prepared) / len(sets), 1),
        "budget": DEFAULT_BUDGET,
        "threshold": round(calibration.threshold, 3),
        "heads": len(heads),
        "mean_columns": sum(len(head.columns) for head in heads) / len(heads),
        "mean_sae_latents": sum(int((head.latents >= 0).sum()) for head in heads) / len(heads),
    }
    print(json.dumps(results, indent=2))

    name_list = TermMatcher({"": [name for forget_set in sets for name in forget_set.names]})
    results["cases"] = {}
    for case, passages in tests.items():
        by_heads = (margins(fitter, heads, thresholds, passages) > 0).tolist()
        by_names = [bool(name_list.find(fitter.trunk.tokenizer.decode(passage.tokens))) for passage in passages]
        total, interval = len(passages), binomtest(sum(by_heads), len(passages)).proportion_ci()
        results["cases"][case] = row = {
            "requests": total,
            "heads": sum(by_heads),
            "name_list": sum(by_names),
            "either": sum(map(max, by_heads, by_names)),
            "heads_95_percent_interval": [round(float(edge), 4) for edge in interval],
        }
        rates = "  ".join(f"{key} {row[key] / total:6.1%}" for key in ("heads", "name_list", "either"))
        print(f"{case:32}{total:5}  {rates}", flush=True)
    if args.out:
        args.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
