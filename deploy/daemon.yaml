# Settings for `noderoll daemon --config`. docs/daemon.md describes every key.
listen: 127.0.0.1:8480
# Make it with: openssl rand -hex 32 > token
tokenFile: token

webhooks:
  - urlEnv: SLACK_WEBHOOK_URL
    format: slack

clusters:
  # Rolls by itself on weekday nights.
  - name: staging.example.com
    region: eu-central-1
    kubeconfig: staging.kubeconfig
    auto: true
    windows:
      - cron: "0 22 * * MON-FRI"
        duration: 6h
        timeZone: Europe/Berlin
    maxSurge: 25%

  # Only reports drift. A roll that someone starts waits for approval after its canary.
  - name: prod.example.com
    region: us-east-1
    roleArn: arn:aws:iam::123456789012:role/noderoll
    kubeconfig: prod.kubeconfig
    pauseAfter: canary
