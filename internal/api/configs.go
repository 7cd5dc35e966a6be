package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/settings"
)

// configAPI describes and alters the settings of topics and brokers.
type configAPI struct{ *Node }

// A resource is a topic, a broker, or with an empty name the default for all brokers.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

var errResourceKind = kerrors.Refuse(kerr.InvalidRequest, "only topics and brokers have settings here")

func (c caller) needSettings(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) error {
	if kind == kmsg.ConfigResourceTypeTopic {
		return c.need(op, aTopic(name))
	}
	return c.need(op, theCluster)
}

func authorizeDescribeConfigs(c caller, request *kmsg.DescribeConfigsRequest, handle func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	refused := takeRefused(&request.Resources, func(t kmsg.DescribeConfigsRequestResource) error {
		return c.needSettings(opDescribeConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.DescribeConfigsRequestResource, err error) kmsg.DescribeConfigsResponseResource {
			return kmsg.DescribeConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}

func (a configAPI) describeConfigs(_ *wire.Call, request *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	key := func(r *kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	return &kmsg.DescribeConfigsResponse{Resources: distinct(request.Resources, key, func(asked *kmsg.DescribeConfigsRequestResource, _ bool) kmsg.DescribeConfigsResponseResource {
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		all, err := a.describeResource(key(asked))
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		for _, d := range all {
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, d.Name) {
				answer.Configs = append(answer.Configs, describeSetting(request, d))
			}
		}
		return answer
	})}
}

func describeSetting(request *kmsg.DescribeConfigsRequest, d settings.Description) kmsg.DescribeConfigsResponseResourceConfig {
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: d.Name, Value: shownValue(d, d.Origin), ReadOnly: d.ReadOnly, Source: d.Source, IsSensitive: d.IsSecret(), ConfigType: d.Kind,
	}
	if request.IncludeDocumentation {
		described.Documentation = &d.Doc
	}
	if request.IncludeSynonyms {
		for _, s := range d.Synonyms {
			described.ConfigSynonyms = append(described.ConfigSynonyms,
				kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: s.Name, Value: shownValue(d, s), Source: s.Source})
		}
	}
	return described
}

// shownValue is null for a secret, and as in Kafka for a setting that has no default.
func shownValue(d settings.Description, at settings.Origin) *string {
	hasNone := at.Value == "" && at.Source == kmsg.ConfigSourceDefaultConfig && d.Kind != kmsg.ConfigTypeList
	if d.IsSecret() || hasNone {
		return nil
	}
	return &at.Value
}

func (a configAPI) describeResource(r resource) ([]settings.Description, error) {
	image := a.Image()
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		topic, err := topicRef{name: r.name}.in(image)
		if err != nil {
			return nil, cmp.Or(metadata.CheckTopicName(r.name), err)
		}
		return settings.DescribeTopic(topic.Settings, a.Settings.TopicLayers(image, topic.Factor())), nil
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return nil, errResourceKind
	case r.name == "":
		all := settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceDynamicDefaultBrokerConfig, Values: image.BrokerSettings[""]}})
		return slices.DeleteFunc(all, func(d settings.Description) bool { return d.Source == kmsg.ConfigSourceDefaultConfig }), nil
	case r.name != strconv.Itoa(int(a.Self.ID)):
		return nil, a.otherBroker(r.name)
	}
	defaults := settings.Values{"default.replication.factor": strconv.Itoa(a.Settings.ReplicationFactor(image))}
	return settings.DescribeBroker(append(a.Settings.Layers(image), settings.Layer{Source: kmsg.ConfigSourceDefaultConfig, Values: defaults})), nil
}

func (a configAPI) otherBroker(name string) error {
	return kerrors.Refuse(kerr.InvalidRequest, "this is broker %d, not %q", a.Self.ID, name)
}

// A describer returns a setting of a resource as it is now.
type describer func(name string) settings.Description

// An edit changes a resource's own settings.
type edit func(own settings.Values, inForce describer) error

func authorizeAlterConfigs(c caller, request *kmsg.AlterConfigsRequest, handle func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	refused := takeRefused(&request.Resources, func(t kmsg.AlterConfigsRequestResource) error {
		return c.needSettings(opAlterConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.AlterConfigsRequestResource, err error) kmsg.AlterConfigsResponseResource {
			return kmsg.AlterConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}

func (a configAPI) alterConfigs(call *wire.Call, request *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	key := func(r *kmsg.AlterConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	defer awaitAltered(a, request.Resources, key)
	return &kmsg.AlterConfigsResponse{Resources: distinct(request.Resources, key, func(asked *kmsg.AlterConfigsRequestResource, twice bool) kmsg.AlterConfigsResponseResource {
		err := a.alter(call.Context, key(asked), twice, request.ValidateOnly, func(own settings.Values, _ describer) error {
			clear(own)
			for _, setting := range asked.Configs {
				if _, again := own[setting.Name]; again || setting.Value == nil {
					return kerrors.Refuse(kerr.InvalidRequest, "%q is given twice, or without a value", setting.Name)
				}
				own[setting.Name] = *setting.Value
			}
			return nil
		})
		answer := kmsg.AlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		return answer
	})}
}

func authorizeIncrementalAlterConfigs(c caller, request *kmsg.IncrementalAlterConfigsRequest, handle func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	refused := takeRefused(&request.Resources, func(t kmsg.IncrementalAlterConfigsRequestResource) error {
		return c.needSettings(opAlterConfigs, t.ResourceType, t.ResourceName)
	},
		func(t kmsg.IncrementalAlterConfigsRequestResource, err error) kmsg.IncrementalAlterConfigsResponseResource {
			return kmsg.IncrementalAlterConfigsResponseResource{ResourceType: t.ResourceType, ResourceName: t.ResourceName, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Resources = append(response.Resources, refused...)
	return response
}

func (a configAPI) incrementalAlterConfigs(call *wire.Call, request *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	key := func(r *kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	defer awaitAltered(a, request.Resources, key)
	return &kmsg.IncrementalAlterConfigsResponse{Resources: distinct(request.Resources, key, func(asked *kmsg.IncrementalAlterConfigsRequestResource, twice bool) kmsg.IncrementalAlterConfigsResponseResource {
		err := a.alter(call.Context, key(asked), twice, request.ValidateOnly, func(own settings.Values, inForce describer) error {
			seen := map[string]bool{}
			for _, change := range asked.Configs {
				if seen[change.Name] || change.Value == nil && change.Op != kmsg.IncrementalAlterConfigOpDelete {
					return kerrors.Refuse(kerr.InvalidRequest, "%q is given twice, or without a value", change.Name)
				}
				seen[change.Name] = true
				if err := applyChange(own, inForce, change); err != nil {
					return err
				}
			}
			return nil
		})
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		return answer
	})}
}

// awaitAltered returns once this broker's logs go by the new settings of some resources.
func awaitAltered[T any](a configAPI, asked []T, key func(*T) resource) {
	var topics []string
	for i := range asked {
		r := key(&asked[i])
		if r.kind == kmsg.ConfigResourceTypeBroker {
			a.ApplyAndAwaitAll()
			return
		}
		topics = append(topics, r.name)
	}
	a.ApplyAndAwait(topics...)
}

func applyChange(own settings.Values, inForce describer, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		own[change.Name] = *change.Value
	case kmsg.IncrementalAlterConfigOpDelete:
		delete(own, change.Name)
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		list := inForce(change.Name)
		if list.Kind != kmsg.ConfigTypeList {
			return kerrors.Refuse(kerr.InvalidConfig, "%q is not a list", change.Name)
		}
		own[change.Name] = editList(list.Value, *change.Value, change.Op == kmsg.IncrementalAlterConfigOpAppend)
	default:
		return kerrors.Refuse(kerr.InvalidRequest, "there is no operation %d", change.Op)
	}
	return nil
}

// editList appends the items of operand that list lacks, or else subtracts those that it has.
func editList(list, operand string, appends bool) string {
	dropped := map[string]bool{}
	items := settings.SplitList(list)
	if appends {
		items = append(items, settings.SplitList(operand)...)
	} else {
		for _, item := range settings.SplitList(operand) {
			dropped[strings.ToLower(item)] = true
		}
	}
	var kept []string
	for _, item := range items {
		if key := strings.ToLower(item); !dropped[key] {
			kept = append(kept, item)
			dropped[key] = true // its repeats
		}
	}
	return strings.Join(kept, ",")
}

// warnOfVendors names the settings of vendors, such as confluent.*, that a resource has just been
// given.
func (a configAPI) warnOfVendors(r resource, was, now settings.Values) {
	var added []string
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if _, had := was[name]; !had && settings.IsVendors(name) {
			added = append(added, name)
		}
	}
	if added != nil {
		a.Logger.Warn("a vendor's settings are stored, and have no effect here", strings.ToLower(r.kind.String()), r.name, "settings", strings.Join(added, ", "))
	}
}

// alter edits the latest settings, and tries again if another request has changed them meanwhile.
func (a configAPI) alter(ctx context.Context, r resource, twice, dryRun bool, change edit) error {
	if twice {
		return errTwice
	}
	for {
		command, err := a.planAlter(a.Latest(), r, change)
		if err == nil && !dryRun {
			err = a.storeSettings(ctx, r, command)
		}
		if !metadata.IsOutdated(err) {
			return err
		}
	}
}

func (a configAPI) storeSettings(ctx context.Context, r resource, command metadata.Command) error {
	if _, err := a.Propose(ctx, command); err != nil {
		return err
	}
	switch stored := command.(type) {
	case metadata.SetTopicSettings:
		a.warnOfVendors(r, stored.Was, stored.Now)
	case metadata.SetBrokerSettings:
		a.warnOfVendors(r, stored.Was, stored.Now)
	}
	return nil
}

// planAlter returns the command for an edit, once the resulting settings have passed their checks.
func (a configAPI) planAlter(image *metadata.Image, r resource, change edit) (metadata.Command, error) {
	edited := func(was settings.Values, inForce []settings.Description) (settings.Values, error) {
		now := settings.Values{}
		maps.Copy(now, was)
		return now, change(now, func(name string) settings.Description {
			if i := slices.IndexFunc(inForce, func(d settings.Description) bool { return d.Name == name }); i >= 0 {
				return inForce[i]
			}
			return settings.Description{}
		})
	}
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		topic, err := topicRef{name: r.name}.in(image)
		if err != nil {
			return nil, cmp.Or(metadata.CheckTopicName(r.name), err)
		}
		now, err := edited(topic.Settings, settings.DescribeTopic(topic.Settings, a.Settings.Layers(image)))
		if err == nil && topic.Mirrored != nil {
			err = mirror.CheckSettingsEdit(topic.Settings, now)
		}
		return metadata.SetTopicSettings{ID: topic.ID, Was: topic.Settings, Now: now}, cmp.Or(err, a.checkTopicSettings(image, now))
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return nil, errResourceKind
	case r.name != "" && r.name != strconv.Itoa(int(a.Self.ID)):
		return nil, a.otherBroker(r.name)
	}
	was := image.BrokerSettings[r.name]
	now, err := edited(was, settings.DescribeBroker(a.Settings.Layers(image)))
	if err != nil {
		return nil, err
	}
	if err = cmp.Or(settings.CheckDynamic(now), checkKnownEverywhere(image, now)); err == nil {
		edited := settings.Layer{Source: kmsg.ConfigSourceDynamicBrokerConfig, Values: now}
		_, err = settings.ResolveTopic(nil, append(settings.Layers{edited}, a.Settings.Layers(image)[1:]...))
	}
	if err == nil && r.name == "" {
		err = settings.CheckForEveryBroker(now)
	}
	if err != nil {
		return nil, kerrors.Refuse(kerr.InvalidRequest, "%v", err)
	}
	return metadata.SetBrokerSettings{Broker: r.name, Was: was, Now: now}, nil
}

func (a configAPI) checkTopicSettings(image *metadata.Image, values settings.Values) error {
	_, err := settings.ResolveTopic(values, a.Settings.Layers(image))
	if err = cmp.Or(err, checkKnownEverywhere(image, values)); err != nil {
		return kerrors.Refuse(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

// checkKnownEverywhere refuses a setting that version 1 of the metadata lacks while the cluster is
// at that version. A node of the first release would disregard all the settings stored beside it.
func checkKnownEverywhere(image *metadata.Image, values settings.Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !settings.FitsVersion1(name, values[name]) {
			return image.Require(metadata.StoredSettingsVersion, "the setting "+name)
		}
	}
	return nil
}
