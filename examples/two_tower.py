"""A two-tower recommender, trained once with `cuops.torch` and once with PyTorch alone, from the same weights."""

import torch

import cuops.torch

USERS, ITEMS, WIDTH, BATCH, HISTORY = 200, 300, 32, 64, 8


def loss_in_torch(users, items):
    """The other users' items serve as wrong answers."""
    return torch.nn.functional.cross_entropy(users @ items.T, torch.arange(len(users), device=users.device))


@cuops.torch.function
def loss_in_cuops(users, items):
    """The same, on NumPy or CuPy arrays. cuops derives its gradient."""
    return (cuops.logsumexp(users @ items.T, axis=1) - (users * items).sum(1)).mean()


class TwoTowers(torch.nn.Module):
    """`nn` is `torch.nn` or `cuops.torch.nn`. A user is known by an id and some recent items."""

    def __init__(self, nn, loss):
        super().__init__()
        self.users, self.history = nn.Embedding(USERS, WIDTH), nn.EmbeddingBag(ITEMS, WIDTH)
        self.user_tower = torch.nn.Sequential(nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, WIDTH))
        self.item_tower = torch.nn.Sequential(nn.Embedding(ITEMS, WIDTH), nn.RMSNorm(WIDTH))
        self.loss = loss

    def forward(self, users, history, items):
        tastes = self.user_tower(self.users(users) + self.history(history))
        return self.loss(tastes, self.item_tower(items) / WIDTH**0.5)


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
    plain, ours = TwoTowers(torch.nn, loss_in_torch), TwoTowers(cuops.torch.nn, loss_in_cuops)
    ours.load_state_dict(plain.state_dict())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    expected, losses = train(plain, device), train(ours, device)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, and agrees with PyTorch's at every step.")


if __name__ == "__main__":
    main()
