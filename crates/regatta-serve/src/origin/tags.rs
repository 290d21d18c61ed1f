//! Orders tags by the versions in their names.

/// As in Semantic Versioning, but with any number of parts and anything before the first digit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version<'a> {
    numbers: Vec<Piece<'a>>,
    is_a_release: bool,
    preview: Vec<Piece<'a>>,
    /// Settles a tie.
    tag: &'a str,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece<'a> {
    /// Kept as text, since it may have any length.
    Number {
        length: usize,
        digits: &'a str,
    },
    Word(&'a str),
}

impl<'a> Version<'a> {
    pub fn of(tag: &'a str) -> Self {
        let name = tag.rsplit('/').next().unwrap_or(tag);
        let name = name.split('+').next().unwrap_or(name);
        let mut pieces = pieces(name);
        let is_a_number = |piece: &Piece| matches!(piece, Piece::Number { .. });
        // The digit in a name such as `k8s-v1.2` is no part of the version.
        let start = (pieces.windows(2))
            .position(|pair| pair.iter().all(is_a_number))
            .or_else(|| pieces.iter().position(is_a_number));
        let mut numbers = pieces.split_off(start.unwrap_or(pieces.len()));
        let count = numbers.iter().take_while(|it| is_a_number(it)).count();
        let preview = numbers.split_off(count);
        Self {
            numbers,
            is_a_release: preview.is_empty(),
            preview,
            tag,
        }
    }
}

fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(start) = text.find(|c: char| c.is_ascii_alphanumeric()) {
        text = &text[start..];
        let is_a_number = text.starts_with(|c: char| c.is_ascii_digit());
        let ends = |c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != is_a_number;
        let (piece, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        pieces.push(if is_a_number {
            let digits = piece.trim_start_matches('0');
            let length = digits.len();
            Piece::Number { length, digits }
        } else {
            Piece::Word(piece)
        });
        text = rest;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_count_as_numbers_and_a_preview_comes_before_its_release() {
        let ascending = [
            "latest",
            "v1.2",
            "v1.9.0",
            "v1.10.0-beta",
            "v1.10.0-rc.2",
            "v1.10.0-rc.10",
            "v1.10.0",
            "k8s-v1.10.1+build.7",
            "shop2/v2",
            "release-2025-01-09",
            "release-2025-01-10",
        ];
        for pair in ascending.windows(2) {
            assert!(Version::of(pair[0]) < Version::of(pair[1]), "{pair:?}");
        }
    }
}
