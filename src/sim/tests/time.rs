//! Virtual time. The runtime's clock is paused, so a sleep costs no real time.

pub async fn sleep(seconds: f64) {
    tokio::time::sleep(std::time::Duration::from_secs_f64(seconds)).await;
}
