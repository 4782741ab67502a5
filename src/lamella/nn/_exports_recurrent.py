from lamella.nn._recurrent import GRU, LSTM, RNN
from lamella.nn._recurrent_ends import Bidirectional, LastStep

__all__ = ["GRU", "LSTM", "RNN", "Bidirectional", "LastStep"]
