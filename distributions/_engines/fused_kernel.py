"""One Triton kernel that runs any program: a row of the batch for each block of threads.

It loads the leaves, fills the chart level by level, runs the outside pass and writes the counts,
all in float64 and in log space. A level's rules and their terms are the two axes of a tile.
"""

import triton
import triton.language as tl

from .._kernels import program as field

# Triton reads only globals of this type.
ONE, ZERO, NOWHERE = (tl.constexpr(x) for x in (field.ONE, field.ZERO, field.NOWHERE))
TARGET, WEIGHT, TWIN = (tl.constexpr(x) for x in (field.TARGET, field.WEIGHT, field.TWIN))
LEFT, LEFT_STEP = tl.constexpr(field.LEFT), tl.constexpr(field.LEFT_STEP)
RIGHT, RIGHT_STEP = tl.constexpr(field.RIGHT), tl.constexpr(field.RIGHT_STEP)
COUNT, SHORTEST = tl.constexpr(field.COUNT), tl.constexpr(field.SHORTEST)
CELL, SLOT, NEED = (tl.constexpr(x) for x in (field.CELL, field.SLOT, field.NEED))
RULE, LEAF = tl.constexpr(field.TWIN + 1), tl.constexpr(field.GROUP + 1)  # numbers in each
SPOILT, SOUND = tl.constexpr(field.SPOILT), tl.constexpr(field.SOUND)
INF = tl.constexpr(float("inf"))


@triton.jit
def _runs(rule: tl.tensor, live: tl.tensor) -> tuple:
    return (
        tl.load(rule + LEFT, live, other=0),
        tl.load(rule + LEFT_STEP, live, other=0),
        tl.load(rule + RIGHT, live, other=0),
        tl.load(rule + RIGHT_STEP, live, other=0),
        tl.load(rule + COUNT, live, other=0),
    )


@triton.jit(do_not_specialize=["num_rules", "num_levels", "num_leaves", "cells", "slots"])
def run(
    scores: tl.tensor,  # [B, cells], the tables end to end
    lengths: tl.tensor,  # [B]
    rules: tl.tensor,  # [num_rules, RULE], by level
    levels: tl.tensor,  # [num_levels + 1], where each begins
    leaves: tl.tensor,  # [num_leaves, LEAF]
    goals: tl.tensor,
    charts: tl.tensor,  # [B, slots], all -inf
    masses: tl.tensor,  # [B, slots], all 0
    notes: tl.tensor,  # [B, 2, num_rules]: a rule's best term, then its sum or that term's number
    totals: tl.tensor,  # [B]
    counts: tl.tensor,  # [B, cells], all 0
    num_rules: tl.int32,
    num_levels: tl.int32,
    num_leaves: tl.int32,
    cells: tl.int32,
    slots: tl.int32,
    BEST: tl.constexpr,  # whether to maximise, so that the counts mark the mode
    DOWN: tl.constexpr,  # whether to find the counts
    RULES: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    length = tl.load(lengths + row)
    chart, mass = charts + row * slots, masses + row * slots
    tops = notes + 2 * row * num_rules
    sums = tops + num_rules
    down, across = tl.arange(0, RULES), tl.arange(0, TERMS)[None, :]
    block = tl.arange(0, RULES * TERMS)

    tl.store(chart + ONE, 0.0)
    spoilt = tl.full([RULES * TERMS], SPOILT, tl.float64)
    done = 0
    while done < num_leaves:
        leaf, real = leaves + (done + block).to(tl.int64) * LEAF, done + block < num_leaves
        real = real & (tl.load(leaf + NEED, real, other=0) <= length)
        cell = row * cells + tl.load(leaf + CELL, real, other=0)
        score = tl.load(scores + cell, real, other=0.0).to(tl.float64)
        slot = tl.load(leaf + SLOT, real, other=0)
        tl.store(chart + slot, tl.where(score < spoilt, score, spoilt), real)
        done += RULES * TERMS
    tl.debug_barrier()

    level = 0
    while level < num_levels:
        first, last = tl.load(levels + level), tl.load(levels + level + 1)
        while first < last:
            index = first + down
            rule, live = rules + index.to(tl.int64) * RULE, index < last
            live = live & (tl.load(rule + SHORTEST, live, other=0) <= length)
            left, left_step, right, right_step, count = _runs(rule[:, None], live[:, None])
            top = tl.full([RULES], -INF, tl.float64)
            note = tl.zeros([RULES], tl.float64)
            most, start = tl.max(count), 0
            while start < most:
                i = start + across
                terms = tl.load(chart + left + i * left_step, i < count, other=-INF)
                terms += tl.load(chart + right + i * right_step, i < count, other=-INF)
                peak = tl.max(terms, 1)
                if BEST:
                    found = tl.min(tl.where(terms == peak[:, None], i, most), 1)
                    note = tl.where(peak > top, found.to(tl.float64), note)
                    top = tl.maximum(top, peak)
                else:
                    peak = tl.maximum(top, peak)
                    shift = tl.where(peak > -INF, peak, 0.0)
                    note = note * tl.exp(top - shift) + tl.sum(tl.exp(terms - shift[:, None]), 1)
                    top = peak
                start += TERMS
            value = top + tl.load(chart + tl.load(rule + WEIGHT, live, other=0))
            if not BEST:
                value += tl.log(tl.where(note > 0.0, note, 1.0))
            twin = tl.load(rule + TWIN, live, other=0)
            tl.store(chart + tl.load(rule + TARGET, live, other=0), value, live)
            tl.store(chart + twin, value, twin > NOWHERE)
            if DOWN:
                tl.store(tops + index, top, live)
                tl.store(sums + index, note, live)
            first += RULES
        tl.debug_barrier()
        level += 1

    goal = tl.load(goals + length)
    total = tl.load(chart + goal)
    sound = total < tl.full([], SOUND, tl.float64)
    tl.store(totals + row, tl.where(sound, total, float("nan")))
    if DOWN:
        tl.store(mass + goal, tl.where(total > -INF, 1.0, 0.0))
        tl.debug_barrier()
        while level > 0:
            first, last = tl.load(levels + level - 1), tl.load(levels + level)
            while first < last:
                index = first + down
                rule, live = rules + index.to(tl.int64) * RULE, index < last
                live = live & (tl.load(rule + SHORTEST, live, other=0) <= length)
                # Atomic additions pass by the nearest cache, so these loads must too.
                target = tl.load(rule + TARGET, live, other=0)
                twin = tl.load(rule + TWIN, live, other=0)
                own = tl.load(mass + target, live, other=0.0, volatile=True)
                own += tl.load(mass + twin, twin > NOWHERE, other=0.0, volatile=True)
                live = own > 0.0
                weight = tl.load(rule + WEIGHT, live, other=0)
                tl.atomic_add(mass + weight, own, weight > NOWHERE, sem="relaxed")
                left, left_step, right, right_step, count = _runs(rule[:, None], live[:, None])
                top = tl.load(tops + index, live, other=0.0)[:, None]
                note = tl.load(sums + index, live, other=1.0)[:, None]
                most, start = tl.max(count), 0
                while start < most:
                    i = start + across
                    lefts, rights = left + i * left_step, right + i * right_step
                    if BEST:
                        part = tl.where((i == note) & (i < count), own[:, None], 0.0)
                    else:
                        terms = tl.load(chart + lefts, i < count, other=-INF)
                        terms += tl.load(chart + rights, i < count, other=-INF)
                        part = tl.exp(terms - top) * (own[:, None] / note)
                    tl.atomic_add(
                        mass + lefts, part, (part > 0.0) & (lefts > NOWHERE), sem="relaxed"
                    )
                    tl.atomic_add(
                        mass + rights, part, (part > 0.0) & (rights > NOWHERE), sem="relaxed"
                    )
                    start += TERMS
                first += RULES
            tl.debug_barrier()
            level -= 1

        done = 0
        while done < num_leaves:
            leaf, real = leaves + (done + block).to(tl.int64) * LEAF, done + block < num_leaves
            real = real & (tl.load(leaf + NEED, real, other=0) <= length)
            slot = tl.load(leaf + SLOT, real, other=0)
            used = tl.load(mass + slot, real, other=0.0, volatile=True)
            cell = row * cells + tl.load(leaf + CELL, real, other=0)
            used = tl.where(sound, used, float("nan"))
            tl.atomic_add(counts + cell, used, real, sem="relaxed")  # A cell may have several.
            done += RULES * TERMS
