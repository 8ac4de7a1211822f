//! The keys of a script. The comments on them are those of its JSON schema.

use std::fmt;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

/// What must be true inside the kernels of a CUDA program.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "warpscope check script")]
pub struct Script {
    /// How long the run may take: seconds, or a text such as "90s" or "5m". The default is 10 minutes.
    #[serde(default)]
    #[schemars(with = "Timeout", skip_serializing)]
    pub timeout: Option<Spanned<Timeout>>,
    /// The exit status that the program must have, or "any". The default is 0.
    #[serde(default)]
    #[schemars(with = "Exit", skip_serializing)]
    pub exit: Option<Spanned<Exit>>,
    /// A GPU fault that must happen: true for any, or words of its name such as "illegal address".
    #[serde(default)]
    #[schemars(with = "Fault", skip_serializing)]
    pub fault: Option<Spanned<Fault>>,
    /// The checks, each in a [[break]] table.
    #[serde(default, rename = "break")]
    pub checks: Vec<Break>,
}

/// A place in GPU code, and what must be true in the lanes that reach it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table that starts with [[break]]")]
pub struct Break {
    /// The name in the results. The default is the place.
    #[serde(default)]
    #[schemars(skip_serializing)]
    pub name: String,
    /// FILE:LINE, a function, or a marker comment as @NAME or FILE@NAME. Lanes are tested before the line runs.
    #[schemars(with = "String")]
    pub at: Spanned<String>,
    /// An expression in C. Only the lanes in which it holds are hits.
    #[serde(default)]
    #[schemars(with = "String", skip_serializing)]
    pub when: Option<Spanned<String>>,
    /// What must hold in every hit.
    #[serde(default)]
    #[schemars(with = "Expressions", skip_serializing)]
    pub assert: Option<Spanned<Expressions>>,
    /// What must have one value in all the hits that arrive together in a warp.
    #[serde(default)]
    #[schemars(with = "Expressions", skip_serializing)]
    pub uniform: Option<Spanned<Expressions>>,
    /// Whether all lanes of a warp that have not exited must arrive together.
    #[serde(default)]
    #[schemars(with = "bool", skip_serializing)]
    pub converged: Option<Spanned<bool>>,
    /// What to print for every hit.
    #[serde(default)]
    #[schemars(with = "Expressions", skip_serializing)]
    pub log: Option<Spanned<Expressions>>,
    /// How many hits there must be, counted in lanes. The default is at least one.
    #[serde(default)]
    #[schemars(with = "Hits", skip_serializing)]
    pub hits: Option<Spanned<Hits>>,
    /// The number of hits after which the breakpoint is removed.
    #[serde(default)]
    #[schemars(with = "std::num::NonZeroU64", skip_serializing)]
    pub limit: Option<Spanned<u64>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected seconds, or a text such as \"90s\" or \"5m\"")]
pub enum Timeout {
    Seconds(f64),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an exit status from 0 to 255, or \"any\"")]
pub enum Exit {
    Status(u8),
    Word(Any),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Any {
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, or words of a fault's name such as \"illegal address\"")]
pub enum Fault {
    Whether(bool),
    Named(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a number of lanes, or a range such as { min = 1, max = 128 }"
)]
pub enum Hits {
    Exactly(u64),
    /// Both ends are included.
    Range {
        min: Option<u64>,
        max: Option<u64>,
    },
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Expressions {
    One(String),
    Many(#[schemars(with = "Vec<String>")] Vec<Spanned<String>>),
}

/// An untagged enum would lose the spans.
impl<'de> Deserialize<'de> for Expressions {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Expressions;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("an expression in quotes, or a list of them")
            }

            fn visit_str<E>(self, text: &str) -> Result<Expressions, E> {
                Ok(Expressions::One(text.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Expressions, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Expressions::Many)
            }
        }
        input.deserialize_any(OneOrMany)
    }
}

/// Draft 7 is the newest that editors of TOML know.
pub fn schema() -> Schema {
    // `skip_serializing` only keeps the defaults of `null`, which TOML lacks, out of the schema.
    let tidy = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("writeOnly")));
    SchemaSettings::draft07().with_transform(tidy).into_generator().into_root_schema_for::<Script>()
}

pub fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|properties| properties.as_object());
    properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}
