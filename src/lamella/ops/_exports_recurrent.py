from lamella.ops._recurrent import gru, last_step, lstm, rnn

__all__ = ["gru", "last_step", "lstm", "rnn"]
