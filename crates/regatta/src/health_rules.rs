//! The file of `--health-rules`.

use std::path::Path;

use regatta_core::health::{Rule, Rules};
use regatta_core::origin::Place;
use regatta_core::{Error, Result};
use regatta_source::manifests;

pub fn read(file: Option<&Path>) -> Result<Rules> {
    let Some(file) = file else {
        return Ok(Rules::default());
    };
    let mut rules = Vec::new();
    let mut place = Place::new(file.display().to_string(), None);
    for document in manifests::documents(file, &mut Vec::new())? {
        place = document.origin.place().clone();
        let read = serde_json::from_value::<Vec<Rule>>(document.value);
        rules.extend(read.map_err(|error| {
            Error::new(format!("this is no list of health rules: {error}")).at(&place)
        })?);
    }
    Rules::with(rules).map_err(|error| {
        Error::new(error.to_string()).at(&Place {
            line: None,
            ..place
        })
    })
}
