//! The socket's messages, as a released runner and command line write them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::app::socket::{Request, Response};

fn assert_unchanged<T: Serialize + DeserializeOwned>(message: Value) {
    assert_eq!(json!(serde_json::from_value::<T>(message.clone()).unwrap()), message);
}

#[test]
fn released_messages_keep_their_names() {
    for verb in ["roll", "pause", "resume", "abort"] {
        assert_unchanged::<Request>(json!({"errand": {"verb": verb, "by": "ann", "settings": "{}"}}));
    }
    for request in [json!("status"), json!("paces"), json!({"pause": {"by": "ann"}})] {
        assert_unchanged::<Request>(request);
    }
    for response in [
        json!("obeyed"),
        json!({"refused": "why"}),
        json!({"errand": {"Ok": {"roll": "r"}}}),
        json!({"errand": {"Err": {"kind": "busy", "message": "why"}}}),
        json!({"status": {"runner": "ann", "report": null, "strategy": null, "is_daemon": true}}),
    ] {
        assert_unchanged::<Response>(response);
    }
}
