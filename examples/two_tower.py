"""A two-tower recommender, trained once with cuops' modules and once with PyTorch's, from the same weights."""

import torch

import cuops.torch

USERS, ITEMS, WIDTH, BATCH, HISTORY = 200, 300, 32, 64, 8


class TwoTowers(torch.nn.Module):
    """`nn` is `torch.nn` or `cuops.torch.nn`. A user is known by an id and some recent items."""

    def __init__(self, nn):
        super().__init__()
        self.users, self.history = nn.Embedding(USERS, WIDTH), nn.EmbeddingBag(ITEMS, WIDTH)
        self.user_tower = torch.nn.Sequential(nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, WIDTH))
        self.item_tower = torch.nn.Sequential(nn.Embedding(ITEMS, WIDTH), nn.RMSNorm(WIDTH))
        self.loss = nn.CrossEntropyLoss()

    def forward(self, users, history, items):
        scores = self.user_tower(self.users(users) + self.history(history)) @ self.item_tower(items).T
        # The other users' items serve as wrong answers.
        return self.loss(scores / WIDTH**0.5, torch.arange(len(users), device=users.device))


def batches(count):
    """Each user likes one of ten genres, which is an item's number modulo 10."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(count):
        users = torch.randint(USERS, (BATCH,), generator=generator)
        items = 10 * torch.randint(ITEMS // 10, (BATCH, HISTORY + 1), generator=generator) + users[:, None] % 10
        yield users, items[:, 1:], items[:, 0]


def train(model, device, steps=300):
    optimizer, losses = torch.optim.Adam(model.to(device).parameters(), lr=0.01), []
    for batch in batches(steps):
        optimizer.zero_grad()
        loss = model(*(ids.to(device) for ids in batch))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    torch.manual_seed(0)
    plain, ours = TwoTowers(torch.nn), TwoTowers(cuops.torch.nn)
    ours.load_state_dict(plain.state_dict())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    expected, losses = train(plain, device), train(ours, device)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, and agrees with PyTorch's at every step.")


if __name__ == "__main__":
    main()
