#version 460
// Chooses one row's experts, as infer__experts in src/model/plan.h says, and writes a route for each. Every expert
// counts those that come before it, so no step waits for the choice before.
#define ARGUMENTS route_arguments
#include "lib/common.glsl"
#include "lib/activation.glsl"

layout(constant_id = K_EXPERTS) const uint EXPERTS = 8;
layout(constant_id = K_USED) const uint USED = 2;
layout(constant_id = K_GROUPS) const uint GROUPS = 1;
layout(constant_id = K_USED_GROUPS) const uint USED_GROUPS = 1;
layout(constant_id = K_GROUP_RANKS) const uint GROUP_RANKS = 1;

const uint OWN = DIVIDE_UP(EXPERTS, THREADS), QUADS = DIVIDE_UP(EXPERTS, 4), GROUP_SIZE = EXPERTS / GROUPS;
const uint SHARES = LARGER(THREADS / EXPERTS, 1), SHARE_QUADS = DIVIDE_UP(QUADS, SHARES);
const float LOWEST = -3e38;

shared vec4 merits[OWN * THREADS / 4];
shared uint ranks[EXPERTS];
shared float group_merits[GROUPS], chosen_scores[USED];

float scores[OWN];

uint expert_of(uint i) {
    return i * THREADS + gl_LocalInvocationIndex;
}

// What is not a number counts as very low, so that the ranks are always a permutation and every route is written.
void publish(uint i, float merit) {
    const uint expert = expert_of(i);
    const bool is_number = (floatBitsToUint(merit) & 0x7fffffffu) <= 0x7f800000u;
    if (expert < EXPERTS) ranks[expert] = 0;
    merits[expert / 4][expert % 4] = expert >= EXPERTS ? LOWEST : is_number ? max(merit, LOWEST / 2) : LOWEST / 2;
}

float merit_of(uint expert) {
    return merits[expert / 4][expert % 4];
}

// Softmax keeps the logits' order, and its divisor cancels if the weights are normalised.
void find_scores(bool needs_softmax) {
    if (args.uses_sigmoid != 0) {
        [[unroll]] for (uint i = 0; i < OWN; i++) scores[i] = sigmoid(vec4(scores[i])).x;
    } else if (needs_softmax) {
        [[unroll]] for (uint i = 0; i < OWN; i++) publish(i, scores[i]);
        barrier();
        vec4 largest = vec4(LOWEST), total = vec4(0);
        for (uint quad = 0; quad < QUADS; quad++) largest = max(largest, merits[quad]);
        const float top = largest_of(largest);
        for (uint quad = 0; quad < QUADS; quad++) total += exp(max(merits[quad] - top, -80));
        [[unroll]] for (uint i = 0; i < OWN; i++) scores[i] = exp(max(scores[i] - top, -80)) / sum_of(total);
        barrier();
    }
}

void drop_worse_groups() {
    for (uint group = gl_LocalInvocationIndex; group < GROUPS; group += THREADS) {
        vec2 best = vec2(LOWEST);
        for (uint i = 0; i < GROUP_SIZE; i++) {
            const float merit = merit_of(group * GROUP_SIZE + i);
            best = vec2(max(best.x, merit), max(best.y, min(best.x, merit)));
        }
        group_merits[group] = GROUP_RANKS == 2 ? best.x + best.y : best.x;
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        const uint group = min(expert_of(i) / GROUP_SIZE, GROUPS - 1);
        uint rank = 0;
        for (uint other = 0; other < GROUPS; other++) {
            const float merit = group_merits[other];
            rank += uint(merit > group_merits[group] || (merit == group_merits[group] && other < group));
        }
        if (rank >= USED_GROUPS) publish(i, LOWEST);
    }
    barrier();
}

// Spare invocations share the counting.
void count_better(uint item) {
    const uint expert = item % EXPERTS, first = item / EXPERTS * SHARE_QUADS;
    if (item >= EXPERTS * SHARES) return;
    const vec4 own = vec4(merit_of(expert));
    vec4 better = vec4(0);
    [[unroll]] for (uint i = 0; i < SHARE_QUADS; i++) {
        const uint quad = first + i;
        const vec4 others = QUADS % SHARES == 0 || quad < QUADS ? merits[quad] : vec4(LOWEST);
        const bvec4 is_earlier = lessThan(quad * 4 + uvec4(0, 1, 2, 3), uvec4(expert));
        better += vec4(mix(greaterThan(others, own), greaterThanEqual(others, own), is_earlier));
    }
    atomicAdd(ranks[expert], uint(sum_of(better)));
}

uint rank_of(uint i) {
    return expert_of(i) < EXPERTS ? ranks[expert_of(i)] : USED;
}

void main() {
    const uint row = workgroup_index();
    const bool has_bias = args.choice_bias != uvec2(0);
    const bool keeps_logits = args.uses_sigmoid == 0 && args.normalises != 0 && !has_bias && GROUPS == 1;
    float biases[OWN];
    uvec4 routes[OWN][2];
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        const uint expert = min(expert_of(i), EXPERTS - 1);
        scores[i] = ConstFloats(args.logits).at[row * args.logits_stride + expert];
        biases[i] = has_bias ? ConstFloats(args.choice_bias).at[expert] : 0;
        routes[i] = uvec4[](Words4(args.experts).at[2 * expert], Words4(args.experts).at[2 * expert + 1]);
    }
    find_scores(!keeps_logits);
    [[unroll]] for (uint i = 0; i < OWN; i++) publish(i, scores[i] + biases[i]);
    barrier();
    if (GROUPS > 1) drop_worse_groups();

    [[unroll]] for (uint i = 0; i < OWN; i++) count_better(expert_of(i));
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        if (rank_of(i) < USED) chosen_scores[rank_of(i)] = scores[i];
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        if (rank_of(i) >= USED) continue;
        float total = 0;
        [[unroll]] for (uint k = 0; k < USED; k++) {
            total += keeps_logits ? exp(max(chosen_scores[k] - chosen_scores[0], -80)) : chosen_scores[k];
        }
        float weight = keeps_logits ? exp(max(scores[i] - chosen_scores[0], -80)) : scores[i];
        if (args.normalises != 0) weight /= max(total, 1e-20);
        routes[i][1].w = floatBitsToUint(weight * uintBitsToFloat(routes[i][1].w));
        Words4(args.choices).at[(row * USED + rank_of(i)) * 2] = routes[i][0];
        Words4(args.choices).at[(row * USED + rank_of(i)) * 2 + 1] = routes[i][1];
    }
}
