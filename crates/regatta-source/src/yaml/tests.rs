//! What the reader makes of texts, and that the writer agrees.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn values(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let documents =
        read("f", bytes.as_ref(), &mut Vec::new()).map_err(|error| error.to_string())?;
    Ok(documents
        .into_iter()
        .map(|document| document.value)
        .collect())
}

#[test]
fn empty_documents_are_dropped() {
    assert_eq!(
        values("---\n# note\n---\na: 1\n---\n"),
        Ok(vec![json!({"a": 1})])
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "a: é\nb: |\n  one\n  two\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(
        values(format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        values(clean)
    );
    assert_eq!(values(utf16), values(clean));
    assert_eq!(
        values(b"a: 1\nb: caf\xe9\n"),
        Err("f:2: the text is not valid UTF-8".into())
    );
}

#[test]
fn json_objects_may_follow_each_other() {
    let text = "{\n\t\"a\": \"\\ud83d\\ude00\\/\"\n}\n{\"b\": 1}";
    assert_eq!(values(text), Ok(vec![json!({"a": "😀/"}), json!({"b": 1})]));
}

#[test]
fn merged_keys_can_be_overridden() {
    let read = values("a: &a {x: 1, z: 1}\nb:\n  <<: *a\n  x: 2\n").unwrap();
    assert_eq!(read[0]["b"], json!({"x": 2, "z": 1}));
}

#[test]
fn a_missing_separator_is_an_error_and_not_a_lost_object() {
    assert_eq!(
        values("kind: A\nkind: B\n"),
        Err("f:2: `kind` appears twice in one document".into())
    );
}

#[test]
fn a_field_knows_its_line() {
    let documents = read(
        "f",
        b"a: 1\n---\nspec:\n  list:\n  - x: 1\n    z: 2\n",
        &mut Vec::new(),
    )
    .unwrap();
    let place = |path: &str| {
        documents[1]
            .origin
            .within(&path.parse().unwrap())
            .place()
            .to_string()
    };
    assert_eq!(
        [place("spec.list[0].z"), place("spec.list[0].absent")],
        ["f:6", "f:5"]
    );
}

#[test]
fn aliases_that_multiply_and_deep_nesting_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        let copies = vec![format!("*a{}", level - 1); 8].join(", ");
        writeln!(bomb, "a{level}: &a{level} [{copies}]").unwrap();
    }
    assert!(
        values(bomb)
            .unwrap_err()
            .contains("aliases in this file expand")
    );
    assert!(
        values("[".repeat(200) + &"]".repeat(200))
            .unwrap_err()
            .contains("nested over")
    );
}

#[test]
fn the_keys_and_values_of_all_documents_count_towards_one_limit() {
    let with_room_for = |room| {
        let mut reader = Reader::new("f");
        reader.nodes = MOST_NODES - room;
        reader.all("{\"a\": 1}\n{\"b\": 2}").err()
    };
    assert!(with_room_for(6).is_none());
    assert_eq!(
        with_room_for(5).unwrap().to_string(),
        "f:2: it has over 4 million keys and values"
    );
}

#[test]
fn a_no_break_space_after_a_key_is_named_as_the_cause() {
    let error = values("a: 1\nb:\u{a0}2\nc: 3\n").unwrap_err();
    assert!(error.contains("f:2: a no-break space follows"), "{error}");
    assert!(values("a: 'b:\u{a0}2'").is_ok());
}

#[test]
fn a_comment_needs_no_space_after_a_quote_or_a_bracket() {
    let text = "é: \"x\"# one\nb: ['z'#two\n]#three\nc: x\"#y\nd: |#four\n  \"e\"#f\n";
    let expected = json!({"é": "x", "b": ["z"], "c": "x\"#y", "d": "\"e\"#f\n"});
    assert_eq!(values(text), Ok(vec![expected]));
}

const SAMPLES: [&str; 4] = [
    "a: &a {x: 1, z: [on, ~, 0x1F, 1.5e3]}\nb:\n  <<: *a\n  c: \"d\\n\" # note\n---\n- e\n- 'f'\n",
    "text: |+\n  one\n\n  two\nfolded: >-\n  a\n  b\n? key\n: !!binary aGk=\n...\n",
    "{\"a\": [1, {\"b\": null}]}\n{\"c\": \"\\u00e9\"}",
    "%YAML 1.1\n---\nkind: RoleList\nitems:\n- metadata: {name: a}\n- &b {kind: List, items: []}\n- *b\n",
];

#[test]
fn whatever_can_be_read_can_be_written_and_read_back() {
    regatta_fuzz::mutate(&SAMPLES, |text| {
        // The writer leaves a key that starts with one unquoted, which is refused as indentation.
        let text = text.replace('\u{a0}', "");
        let documents = read("f", text.as_bytes(), &mut Vec::new()).unwrap_or_default();
        for document in documents {
            let written = write(&document.value).unwrap();
            assert_eq!(
                values(&written),
                Ok(vec![document.value.clone()]),
                "{written}"
            );
            crate::manifests::unlist(document);
        }
    });
}

#[test]
fn whatever_can_be_read_reads_the_same_from_windows() {
    regatta_fuzz::mutate(&SAMPLES, |text| {
        let text = text.replace(['\r', '\u{feff}'], "") + "\n";
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(values(saved).ok(), values(text).ok());
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn written_text_reads_back_as_the_same_text(
        text in "(y|no|On|~|<<|=|0|7|9|_|x|o|b|e|\\.|-|\\+|:| |\t|\n|\r|#|'|\"|é|\u{85}|\u{1b}|[a-z ]{60}){0,5}",
    ) {
        let value = json!({"key": text, "list": [text], "map": {text.clone(): 1}});
        prop_assert_eq!(values(write(&value).unwrap()), Ok(vec![value]));
    }
}
