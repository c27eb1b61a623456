"""The command line that clicks.py and ratings.py share."""

import argparse

import numpy as np

import longtail as lt


def auc(labels, scores):
    """How often a positive row outscores a negative one; a tie counts half."""
    positives, negatives = scores[labels == 1], np.sort(scores[labels == 0])
    below, up_to = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    return (below + up_to).mean() / (2 * len(negatives))


def run(description, read, train, logits):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["train", "serve"])
    parser.add_argument("data", help="the file of examples")
    parser.add_argument("model", help="the model file, which train writes and serve reads")
    parser.add_argument("--scores", help="write the test rows' logits to this .npy file")
    options = parser.parse_args()

    training, test = read(options.data)
    if options.job == "train":
        model = train(training)
        lt.save_model(model, options.model, metadata={"training rows": len(training)})
        scores = logits(model, test).detach().numpy()
    else:
        scores = logits(lt.load_model(options.model), test)
    if options.scores:
        np.save(options.scores, scores)
    print(f"AUC on {len(test):,} test rows: {auc(np.asarray(test['label']), scores):.4f}")
