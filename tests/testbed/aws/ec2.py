"""The EC2 calls."""

from testbed.aws.cloud import Cloud
from testbed.aws.model import ACCOUNT, IMAGE, VPC, AwsError, Instance, Json, Spec, image_of
from testbed.aws.query import Handler, matches, page

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48}


def _state(instance: Instance) -> Json:
    return {"Code": STATE_CODES[instance.power], "Name": instance.power}


def _tags(instance: Instance) -> dict[str, str]:
    if not isinstance(instance.source, Spec):
        return instance.tags
    return {
        **instance.tags,
        "aws:ec2launchtemplate:id": instance.source.template.id,
        "aws:ec2launchtemplate:version": str(instance.source.version),
    }


def _reservation(instance: Instance) -> Json:
    described = {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "ImageId": instance.image,
        "LaunchTime": instance.launched_at,
        "Placement": {"AvailabilityZone": instance.zone},
        "PrivateDnsName": instance.node_name,
        "PrivateIpAddress": instance.address,
        "State": _state(instance),
        "VpcId": VPC,
        "Tags": [{"Key": key, "Value": value} for key, value in _tags(instance).items()],
    }
    return {"ReservationId": f"r{instance.id[1:]}", "OwnerId": ACCOUNT, "Instances": [described]}


def _named(cloud: Cloud, ids: list[str]) -> list[Instance]:
    for name in ids:
        if name not in cloud.instances:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{name}' does not exist")
    return [cloud.instances[name] for name in ids]


def describe_instances(cloud: Cloud, request: Json) -> Json:
    ids = request.get("InstanceIds", [])
    if ids and "MaxResults" in request:
        raise AwsError("InvalidParameterCombination", "instancesSet cannot be used with maxResults")
    warm = [instance for group in cloud.groups.values() for instance in group.warm or []]
    found = [
        i
        for i in _named(cloud, ids) or [*cloud.all(), *warm]
        if matches(request, _tags(i), {"instance-id": i.id, "instance-state-name": i.power})
    ]
    # Without MaxResults, EC2 answers in one piece.
    instances, token = page(cloud, request, found) if "MaxResults" in request else (found, None)
    return {"Reservations": [_reservation(i) for i in instances], "NextToken": token}


def describe_templates(cloud: Cloud, request: Json) -> Json:
    ids, names = request.get("LaunchTemplateIds", []), request.get("LaunchTemplateNames", [])
    if ids and names:
        raise AwsError("InvalidParameterCombination", "Give either template ids or names")
    if set(ids) - {template.id for template in cloud.templates}:
        raise AwsError("InvalidLaunchTemplateId.NotFound", "A launch template does not exist.")
    if set(names) - {template.name for template in cloud.templates}:
        code = "InvalidLaunchTemplateName.NotFoundException"
        raise AwsError(code, "A launch template does not exist.")
    found = [t for t in cloud.templates if t.id in ids or t.name in names or not (ids or names)]
    templates, token = page(cloud, request, found)
    described = [
        {
            "LaunchTemplateId": template.id,
            "LaunchTemplateName": template.name,
            "DefaultVersionNumber": template.default,
            "LatestVersionNumber": template.latest,
        }
        for template in templates
    ]
    return {"LaunchTemplates": described, "NextToken": token}


def describe_versions(cloud: Cloud, request: Json) -> Json:
    for template in cloud.templates:
        if template.id == request["LaunchTemplateId"]:
            is_alias = template.parameter and not request.get("ResolveAlias")
            described = []
            for version in request["Versions"]:
                if int(version) > template.latest:
                    code = "InvalidLaunchTemplateId.VersionNotFound"
                    raise AwsError(code, f"Could not find launch template version {version}.")
                image = "resolve:ssm:/image" if is_alias else image_of(Spec(template, version))
                data = {"ImageId": image, **template.data_of(int(version))}
                described.append({"VersionNumber": int(version), "LaunchTemplateData": data})
            return {"LaunchTemplateVersions": described}
    raise AwsError("InvalidLaunchTemplateId.NotFound", "The launch template does not exist.")


def describe_images(cloud: Cloud, request: Json) -> Json:
    """A deregistered image is left out while an instance runs it, and is an error after that."""
    (image,) = request.get("ImageIds", [IMAGE])
    if cloud.knows_images and image not in cloud.deregistered_images:
        name = cloud.image_names.get(image)
        return {"Images": [{"ImageId": image, "Name": name, "State": "available"}]}
    if cloud.knows_images and any(each.alive and each.image == image for each in cloud.all()):
        return {"Images": []}
    raise AwsError("InvalidAMIID.NotFound", f"The image id '[{image}]' does not exist")


def terminate(cloud: Cloud, request: Json) -> Json:
    if cloud.terminate_warm(request["InstanceIds"][0]):
        return {"TerminatingInstances": []}
    changes = []
    for instance in _named(cloud, request["InstanceIds"]):
        before = _state(instance)
        if instance.alive:
            cloud.terminate(instance, by="ec2")
        changes.append(
            {"InstanceId": instance.id, "PreviousState": before, "CurrentState": _state(instance)}
        )
    return {"TerminatingInstances": changes}


HANDLERS: dict[str, Handler] = {
    "DescribeInstances": describe_instances,
    "DescribeLaunchTemplates": describe_templates,
    "DescribeLaunchTemplateVersions": describe_versions,
    "DescribeImages": describe_images,
    "TerminateInstances": terminate,
}
