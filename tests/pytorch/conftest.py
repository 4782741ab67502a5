import pytest
import torch


@pytest.fixture
def fresh_dynamo():
    """Dynamo compiles one function only a few times, and shares some among all modules."""
    torch.manual_seed(0)
    yield
    torch.compiler.reset()
