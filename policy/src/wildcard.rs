//! Star matching, for the characters of a label or segment and for the segments of a path.

/// Whether `text` matches `pattern`, where a star stands for any run of items, even none.
/// It backtracks to the last star only, so time is at most the product of the two lengths.
pub(crate) fn matches<P, T>(
    pattern: &[P],
    text: &[T],
    is_star: impl Fn(&P) -> bool,
    same: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut p, mut t) = (0, 0);
    let mut last_star = None;
    while t < text.len() {
        match (pattern.get(p), last_star) {
            (Some(item), _) if is_star(item) => {
                p += 1;
                last_star = Some((p, t));
            }
            (Some(item), _) if same(item, &text[t]) => (p, t) = (p + 1, t + 1),
            (_, Some((after_star, taken))) => {
                (p, t) = (after_star, taken + 1);
                last_star = Some((p, t));
            }
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(is_star)
}

pub(crate) fn matches_bytes(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern, text, |&b| b == b'*', u8::eq)
}
