//! Every value in one of Claude Code's JSON files, for questions that are not about rules.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, parse_to_ast};

use crate::text::FileText;

#[derive(Clone, Debug)]
pub struct Leaf {
    /// The keys that lead to it. The entries of a list share theirs.
    pub keys: Vec<String>,
    /// A string's content, or `true` or `false`.
    pub text: String,
    pub line: usize,
}

/// The strings and booleans under the keys that `wanted` picks. A broken file has none.
pub fn leaves(bytes: &[u8], wanted: impl Fn(&[&str]) -> bool) -> Vec<Leaf> {
    fn walk<'a>(
        value: &'a Value,
        keys: &mut Vec<&'a str>,
        found: &mut impl FnMut(&[&str], &str, usize),
    ) {
        match value {
            Value::Object(object) => object.properties.iter().for_each(|property| {
                keys.push(property.name.as_str());
                walk(&property.value, keys, found);
                keys.pop();
            }),
            Value::Array(array) => {
                array.elements.iter().for_each(|element| walk(element, keys, found))
            }
            Value::StringLit(text) => found(keys, &text.value, text.start()),
            Value::BooleanLit(flag) => {
                found(keys, if flag.value { "true" } else { "false" }, flag.start())
            }
            Value::NumberLit(_) | Value::NullKeyword(_) => {}
        }
    }
    let (file, mut leaves) = (FileText::decode(bytes), Vec::new());
    let parsed = parse_to_ast(&file.text, &CollectOptions::default(), &super::options(true));
    if let Some(root) = parsed.ok().and_then(|parsed| parsed.value) {
        walk(&root, &mut Vec::new(), &mut |keys, text, offset| {
            if wanted(keys) {
                leaves.push(Leaf {
                    keys: keys.iter().map(|&key| key.into()).collect(),
                    text: text.into(),
                    line: file.line(offset),
                });
            }
        });
    }
    leaves
}
