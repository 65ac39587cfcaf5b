# A numbered set of byte strings in three flat arrays, with no Python object for any of them.

# The strings end to end, where each one ends, and a hash table with linear probing.
cdef struct Strings:
    Buffer text
    Buffer ends  # a uint64 for each string
    uint64_t* slots  # half a hash, then the string's number plus one; 0 is free
    size_t slot_count
    size_t hashed  # how many of the strings the slots cover


cdef inline size_t count_strings(const Strings* s) noexcept nogil:
    return s.ends.size // 8


cdef inline Line string_at(const Strings* s, size_t number) noexcept nogil:
    cdef const uint64_t* ends = <const uint64_t*>s.ends.data
    return Line(s.text.data + (ends[number - 1] if number else 0), s.text.data + ends[number])


cdef inline str string_text(const Strings* s, size_t number):
    cdef Line text = string_at(s, number)
    return text_of(text.at, text.end - text.at)


cdef inline uint64_t mix(uint64_t hash, uint64_t word) noexcept nogil:
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL
    return hash ^ (hash >> 29)


cdef inline uint64_t hash_of(Line text) noexcept nogil:
    cdef size_t size = text.end - text.at
    cdef uint64_t tail = 0, hash = size
    while text.end - text.at > 8:
        hash = mix(hash, kf_load64(text.at))
        text.at += 8
    if size >= 8:
        tail = kf_load64(text.end - 8)
    while size < 8 and text.at < text.end:
        tail = tail << 8 | text.at[0]
        text.at += 1
    return mix(mix(hash, tail), size)


cdef inline bint same_text(Line a, Line b) noexcept nogil:
    return a.end - a.at == b.end - b.at and not memcmp(a.at, b.at, a.end - a.at)


cdef inline uint64_t* first_slot(const Strings* s, uint64_t hash) noexcept nogil:
    """Return the slot at which the search for a hash starts."""
    return s.slots + (((hash >> 32) * s.slot_count) >> 32)


cdef inline uint64_t* find_slot(const Strings* s, Line text, uint64_t hash) noexcept nogil:
    """Return the slot that has `text`, or the free one where it would go."""
    cdef uint64_t* slot = first_slot(s, hash)
    while slot[0] and (slot[0] >> 32 != hash >> 32
                       or not same_text(string_at(s, <uint32_t>slot[0] - 1), text)):
        slot += 1
        if slot == s.slots + s.slot_count:
            slot = s.slots
    return slot


cdef inline void take_slot(uint64_t* slot, uint64_t hash, size_t number) noexcept nogil:
    """Enter string `number` in a free slot."""
    slot[0] = hash >> 32 << 32 | (number + 1)


cdef inline i64 find_string(const Strings* s, Line text) noexcept nogil:
    """Return the string's number, or -1."""
    if not s.slot_count:
        return -1
    return <i64><uint32_t>find_slot(s, text, hash_of(text))[0] - 1


cdef inline int add_string(Strings* s, Line text) except -1:
    """Append a string. It cannot be found until it is given a slot."""
    cdef uint64_t end = s.text.size + (text.end - text.at)
    if count_strings(s) >= INT32_MAX:
        raise OverflowError("a table holds at most 2,147,483,647 keys")
    append_or_raise(&s.text, text.at, text.end - text.at)
    return append_or_raise(&s.ends, &end, 8)


cdef int make_slots(Strings* s) except -1:
    """Grow the hash table if need be, so that all strings fill at most three quarters of it."""
    cdef size_t i, old_count = s.slot_count, needed = count_strings(s)
    cdef uint64_t* old = s.slots
    cdef uint64_t* slot
    if 4 * needed < 3 * old_count:
        return 0
    cdef size_t count = needed + needed * 3 // 4 + 8 + min(needed, <size_t>1024)
    cdef uint64_t* slots = <uint64_t*>calloc(count, 8)
    if slots == NULL:
        raise MemoryError()
    prefer_huge_pages(slots, 8 * count)
    s.slots, s.slot_count = slots, count
    for i in range(old_count):
        if old[i]:
            slot = first_slot(s, old[i])
            while slot[0]:
                slot = slots if slot + 1 == slots + count else slot + 1
            slot[0] = old[i]
    free(old)
    return 0


cdef i64 intern_string(Strings* s, Line text) except -1:
    """Return the string's number, adding it if it is new."""
    cdef i64 number = find_string(s, text)
    if number >= 0:
        return number
    add_string(s, text)
    make_slots(s)
    take_slot(find_slot(s, text, hash_of(text)), hash_of(text), s.hashed)
    s.hashed += 1
    return s.hashed - 1


cdef void free_strings(Strings* s) noexcept nogil:
    release(&s.text)
    release(&s.ends)
    free(s.slots)
    memset(s, 0, sizeof(Strings))


cdef bytes slot_bytes(const Strings* s):
    return PyBytes_FromStringAndSize(<const char*>s.slots, 8 * s.slot_count)


cdef int restore_slots(Strings* s, bytes data) except -1:
    """Take over a hash table that `slot_bytes` gave."""
    cdef Buffer slots = Buffer(NULL, 0, 0)
    append_or_raise(&slots, <const char*>data, len(data))
    s.slots, s.slot_count = <uint64_t*>slots.data, len(data) // 8
    s.hashed = count_strings(s) if s.slot_count else 0
    return 0
