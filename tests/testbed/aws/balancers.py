"""The calls on target groups and on classic load balancers."""

from testbed.aws.cloud import Cloud
from testbed.aws.model import AwsError, Balancer, Json
from testbed.aws.query import Handler

PORT = 443
# A new target is healthy after a second, as these settings say.
INTERVAL, THRESHOLD = 1, 1
CROSS_ZONE = "load_balancing.cross_zone.enabled"


def _target_group(cloud: Cloud, request: Json) -> Balancer:
    for balancer in cloud.balancers():
        if not balancer.classic and balancer.arn == request["TargetGroupArn"]:
            return balancer
    raise AwsError("TargetGroupNotFound", "One or more target groups not found")


def _classic(cloud: Cloud, request: Json) -> Balancer:
    for balancer in cloud.balancers():
        if balancer.classic and balancer.name == request["LoadBalancerName"]:
            return balancer
    raise AwsError("LoadBalancerNotFound", "There is no ACTIVE Load Balancer of that name")


def describe_target_groups(cloud: Cloud, request: Json) -> Json:
    asked = [
        _target_group(cloud, {"TargetGroupArn": a}) for a in request.get("TargetGroupArns", [])
    ]
    found = asked or [balancer for balancer in cloud.balancers() if not balancer.classic]
    start = int(request.get("Marker", 0))
    end = start + request.get("PageSize", 400)
    described = [
        {
            "TargetGroupArn": b.arn,
            "TargetType": "instance",
            "VpcId": b.vpc,
            "LoadBalancerArns": [b.arn.replace("targetgroup/", "loadbalancer/net/")],
            "HealthCheckIntervalSeconds": INTERVAL,
            "HealthyThresholdCount": THRESHOLD,
        }
        for b in found[start:end]
    ]
    return {"TargetGroups": described, "NextMarker": str(end) if found[end:] else None}


def describe_classic(cloud: Cloud, request: Json) -> Json:
    asked = [_classic(cloud, {"LoadBalancerName": n}) for n in request.get("LoadBalancerNames", [])]
    check = {"Interval": INTERVAL, "HealthyThreshold": THRESHOLD}
    described = [
        {"LoadBalancerName": b.name, "VPCId": b.vpc, "HealthCheck": check, **_registered(b)}
        for b in asked or cloud.balancers()
        if b.classic
    ]
    return {"LoadBalancerDescriptions": described}


def describe_target_health(cloud: Cloud, request: Json) -> Json:
    balancer = _target_group(cloud, request)
    balancer.reads += 1
    return {
        "TargetHealthDescriptions": [
            {
                "Target": {"Id": name, "Port": PORT},
                "TargetHealth": {
                    "State": target.state,
                    "Reason": "Target.NotInUse" if target.state == "unused" else None,
                },
            }
            for name, target in balancer.targets.items()
        ]
    }


def describe_target_group_attributes(cloud: Cloud, request: Json) -> Json:
    attributes = {
        "deregistration_delay.timeout_seconds": str(_target_group(cloud, request).draining_seconds),
        CROSS_ZONE: "use_load_balancer_configuration",
    }
    return {"Attributes": [{"Key": key, "Value": value} for key, value in attributes.items()]}


def describe_load_balancer_attributes(cloud: Cloud, request: Json) -> Json:
    arn = request["LoadBalancerArn"].replace("loadbalancer/net/", "targetgroup/")
    crosses = _target_group(cloud, {"TargetGroupArn": arn}).cross_zone
    return {"Attributes": [{"Key": CROSS_ZONE, "Value": str(crosses).lower()}]}


def register_targets(cloud: Cloud, request: Json) -> Json:
    for target in request["Targets"]:
        instance = cloud.instances.get(target["Id"])
        if instance is None or instance.power != "running":
            raise AwsError("InvalidTarget", f"{target['Id']} is not in a running state")
        cloud.register(_target_group(cloud, request), instance.id)
    return {}


def deregister_targets(cloud: Cloud, request: Json) -> Json:
    for target in request["Targets"]:
        if target.get("Port", PORT) == PORT:
            cloud.deregister(_target_group(cloud, request), target["Id"])
    return {}


def describe_instance_health(cloud: Cloud, request: Json) -> Json:
    targets = _classic(cloud, request).targets

    def health(name: str) -> Json:
        # A classic load balancer calls an instance InService for as long as it drains.
        state, description = {
            "healthy": ("InService", "N/A"),
            "draining": ("InService", "Instance deregistration currently in progress."),
            "initial": ("OutOfService", "Instance registration is still in progress."),
            "unused": (
                "OutOfService",
                "Instance is in the EC2 Availability Zone for which LoadBalancer is not "
                "configured to route traffic to.",
            ),
            "absent": (
                "OutOfService",
                "Instance is not currently registered with the LoadBalancer.",
            ),
        }[targets[name].state if name in targets else "absent"]
        return {"InstanceId": name, "State": state, "Description": description}

    ids = [instance["InstanceId"] for instance in request.get("Instances", [])] or list(targets)
    return {"InstanceStates": [health(name) for name in ids]}


def describe_classic_attributes(cloud: Cloud, request: Json) -> Json:
    balancer = _classic(cloud, request)
    attributes = {
        "ConnectionDraining": {"Enabled": True, "Timeout": balancer.draining_seconds},
        "CrossZoneLoadBalancing": {"Enabled": balancer.cross_zone},
    }
    return {"LoadBalancerAttributes": attributes}


def _registered(balancer: Balancer) -> Json:
    names = [name for name, target in balancer.targets.items() if target.state != "draining"]
    return {"Instances": [{"InstanceId": name} for name in names]}


def register_instances(cloud: Cloud, request: Json) -> Json:
    balancer = _classic(cloud, request)
    for instance in request["Instances"]:
        if instance["InstanceId"] not in cloud.instances:
            raise AwsError("InvalidInstance", f"{instance['InstanceId']} is not a valid instance")
        cloud.register(balancer, instance["InstanceId"])
    return _registered(balancer)


def deregister_instances(cloud: Cloud, request: Json) -> Json:
    balancer = _classic(cloud, request)
    for instance in request["Instances"]:
        cloud.deregister(balancer, instance["InstanceId"])
    return _registered(balancer)


TARGET_GROUP_HANDLERS: dict[str, Handler] = {
    "DescribeTargetGroups": describe_target_groups,
    "DescribeTargetHealth": describe_target_health,
    "DescribeTargetGroupAttributes": describe_target_group_attributes,
    "DescribeLoadBalancerAttributes": describe_load_balancer_attributes,
    "RegisterTargets": register_targets,
    "DeregisterTargets": deregister_targets,
}

CLASSIC_HANDLERS: dict[str, Handler] = {
    "DescribeLoadBalancers": describe_classic,
    "DescribeInstanceHealth": describe_instance_health,
    "DescribeLoadBalancerAttributes": describe_classic_attributes,
    "RegisterInstancesWithLoadBalancer": register_instances,
    "DeregisterInstancesFromLoadBalancer": deregister_instances,
}
