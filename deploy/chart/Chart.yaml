apiVersion: v2
name: noderoll
description: Replaces the stale EC2 instances of the cluster that it runs in
version: 0.1.0
appVersion: 0.1.0
