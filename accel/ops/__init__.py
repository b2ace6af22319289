"""Operations. Each has a numpy form, `run`, and says how its kernel is launched."""
