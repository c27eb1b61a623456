"""Jumping knowledge: a node's rows from all the layers, joined into one."""

import torch
from torch import Tensor, nn

from longtail.layers.stack import joined
from longtail.nn import toolkit


class JumpingKnowledge(nn.Module):
    """With "lstm", a weighted mean, whose weights an LSTM over the layers gives."""

    def __init__(self, mode: str, channels: int, num_layers: int) -> None:
        super().__init__()
        self.mode = mode
        if mode == "lstm":
            state = num_layers * channels // 2
            self.lstm = nn.LSTM(channels, state, batch_first=True, bidirectional=True)
            self.att = nn.Linear(2 * state, 1)

    def extra_repr(self) -> str:
        return self.mode

    def forward(self, outputs: list[Tensor]) -> Tensor:
        if self.mode != "lstm":
            return joined(toolkit, self.mode, outputs)
        layers = torch.stack(outputs, 1)  # [nodes, layers, width]
        return (self.att(self.lstm(layers)[0]).softmax(1) * layers).sum(1)
