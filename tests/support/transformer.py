"""A small transformer to train on a GPU."""

import torch


class Training:
    def __init__(self, *, compiled=False, capturable=False):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, 2).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), capturable=capturable)
        self.forward = torch.compile(self.model, dynamic=True) if compiled else self.model

    def step(self, length):
        self.optimizer.zero_grad()
        loss = self.forward(torch.randn(16, length, 256, device="cuda")).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss
