"""What the size of a prompt, and the part of it that came from the cache, can show. Each question is asked here."""

# The least fall that counts with no other evidence. Clearing tool results typically cuts a fifth.
FALL = 0.15
SLIGHT_FALL = 0.05
FALL_AT_NEW_MODEL = 0.3  # the same text is up to a quarter fewer tokens on another model
MESSAGE_TOKENS = 3_000  # the most that is taken for one new message
_MIN_FREED_TOKENS = 1_500  # short prompts differ by less than this for all sorts of reasons
BLOCK_TOKENS = 256  # caches work in blocks, so a read stops a little short of the prompt
TINY_TOKENS = 500  # about one message, and less than any prompt that holds a history
REPLY_NS = 5 * 10**9  # a person takes longer than this to reply
HELD_SHARE = 0.9  # of a prompt, for the cache to count as having held it


def is_fall(before: int, after: int, share: float = FALL) -> bool:
    return before - after >= max(share * before, _MIN_FREED_TOKENS)


def is_about(size: int, other: int | None) -> bool:
    return other is not None and abs(size - other) <= SLIGHT_FALL * other


def may_be_opening(size: int, opening: int) -> bool:
    """A first prompt differs from another by its request, and holds no history."""
    return size <= 1.5 * opening


def is_far_below(size: int, peak: int) -> bool:
    """Too far for one trigger to have fired at both sizes."""
    return size < 0.7 * peak


def has_shrunk(before: int, after: int) -> bool:
    return after < 0.98 * before


def is_one_step_on(before: int, after: int) -> bool:
    """The prompt has hardly shrunk, and has grown no more than in an ordinary step."""
    return not has_shrunk(before, after) and after < 1.25 * before + MESSAGE_TOKENS


def cache_held(read: int, prompt: int) -> bool:
    """The cache still had about all of that prompt."""
    return read >= HELD_SHARE * prompt


def reads_history(read: int, opening: int) -> bool:
    """More came from the cache than the opening, which is all that a summary leaves there."""
    return read > 1.1 * opening + 4 * BLOCK_TOKENS
