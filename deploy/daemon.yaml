# Settings for `noderoll daemon --config`. docs/daemon.md describes every key.
listen: 127.0.0.1:8480
# Make it with: openssl rand -hex 32 > token
tokenFile: token

webhooks:
  - urlEnv: SLACK_WEBHOOK_URL
    format: slack

# For every cluster. A cluster can also have its own.
freezes:
  - {from: 2027-12-20, until: 2028-01-02, timeZone: Europe/Berlin, reason: the holidays}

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

  # Takes an image once staging has run it for two days, and stops for its alerts.
  - name: prod.example.com
    region: us-east-1
    roleArn: arn:aws:iam::123456789012:role/noderoll
    kubeconfig: prod.kubeconfig
    auto: true
    after: [staging.example.com]
    afterDelay: 48h
    prometheusUrl: https://prometheus.prod.example.com
    prometheusQuery: ALERTS{alertstate="firing", severity="page"}
    soak: 10m
