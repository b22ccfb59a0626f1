MOST_EXACT = 10**9


class Index:
    pass
