"""The ways to update a row, by the names that every back end is told."""

SGD, MOMENTUM, ADAGRAD, ROWWISE_ADAGRAD, ADAMW = (
    "sgd", "momentum", "adagrad", "rowwise adagrad", "adamw",
)  # fmt: skip
