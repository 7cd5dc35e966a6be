package mirror

// This file copies who may do what, and keeps a mirror from opening what its source keeps closed.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/security/acl"
)

var errACLsHidden = errors.New("the login may not read the source's ACLs, which takes DESCRIBE on the cluster")

// A dialect is whether a source has ACLs at all, and how it reads their hosts.
type dialect struct{ hasACLs, isKauri, readsNetworks bool }

func (s *source) dialect(ctx context.Context) (d dialect, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, s.client)
	if err != nil {
		return d, s.unreachable(err)
	}
	serves := func(key kmsg.Key) bool {
		return slices.ContainsFunc(versions.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == int16(key) })
	}
	d.hasACLs = serves(kmsg.DescribeACLs)
	d.readsNetworks = slices.ContainsFunc(versions.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "metadata.version" && f.MaxVersionLevel >= acl.NetworksSince
	})
	if !serves(kmsg.DescribeCluster) {
		return d, nil
	}
	request := kmsg.NewPtrDescribeClusterRequest()
	health.Ask(request)
	described, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return d, s.unreachable(err)
	}
	d.isKauri = health.Attached(described) != nil
	return d, nil
}

// rules returns the source's ACLs, of which it has none without an authorizer.
func (s *source) rules(ctx context.Context) (rules []acl.Rule, d dialect, err error) {
	if d, err = s.dialect(ctx); err != nil || !d.hasACLs {
		return nil, d, err
	}
	request := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	response, err := within(ctx, func(ctx context.Context) (*kmsg.DescribeACLsResponse, error) {
		return request.RequestWith(ctx, s.client)
	})
	switch {
	case err != nil:
		return nil, d, s.unreachable(err)
	case response.ErrorCode == kerr.SecurityDisabled.Code:
		return nil, d, nil
	case response.ErrorCode == kerr.ClusterAuthorizationFailed.Code:
		return nil, d, errACLsHidden
	case response.ErrorCode != 0:
		return nil, d, fmt.Errorf("cannot read the ACLs: %w", refusal(response.ErrorCode))
	}
	for _, resource := range response.Resources {
		for _, r := range resource.ACLs {
			rules = append(rules, acl.Rule{
				Kind: resource.ResourceType, Name: resource.ResourceName, Pattern: resource.ResourcePatternType,
				Principal: r.Principal, Host: r.Host, Operation: r.Operation, Permission: r.PermissionType,
			})
		}
	}
	return rules, d, nil
}

// copyACLs adds the source's rules, and removes those that it has added and the source no longer has.
func (c *catalog) copyACLs(ctx context.Context) error {
	rules, hosts, err := c.source.rules(ctx)
	if errors.Is(err, errACLsHidden) {
		c.found.Notes = append(c.found.Notes, "The ACLs are not copied, since "+err.Error()+". Topics and groups that it may not describe are not copied either.")
		return nil
	}
	image := c.Latest()
	if err != nil || image.Mirror == nil {
		return err
	}
	wanted, err := c.translate(image, rules, hosts)
	if err != nil {
		return err
	}
	if len(wanted) > 0 && !c.Settings.Security.ACLs {
		c.found.Notes = append(c.found.Notes, "The ACLs are copied, and act only once this cluster has an authorizer.")
	}
	change := metadata.ChangeACLs{Add: slices.DeleteFunc(slices.Clone(wanted), image.ACLs.Has), Remove: slices.DeleteFunc(slices.Clone(image.Mirror.ACLs), wanted.Has)}
	if len(change.Add)+len(change.Remove) > 0 {
		_, err = c.Propose(ctx, metadata.MirrorACLs{Run: c.run, ChangeACLs: change})
	}
	return err
}

// translate returns the rules as this cluster is to have them.
func (c *catalog) translate(image *metadata.Image, rules []acl.Rule, hosts dialect) (acl.Set, error) {
	var kept []acl.Rule
	var leftOut, warnings []string
	for _, rule := range rules {
		// Such a rule was written for the source's topic, and would open or close another one here.
		here := image.Topic(rule.Name)
		isOwnTopic := rule.Kind == kmsg.ACLResourceTypeTopic && rule.Pattern == kmsg.ACLResourcePatternTypeLiteral && here != nil && here.Mirrored == nil
		// A rule for what kauri lets nobody do matters only in that it keeps its resource closed.
		isIdle := rule.Operation == acl.TwoPhaseCommit && !c.Settings.Security.AllowIfNone
		if isOwnTopic || isIdle {
			leftOut = append(leftOut, rule.String())
			continue
		}
		if !hosts.isKauri {
			var warning string
			var err error
			if rule, warning, err = acl.FromKafka(rule, hosts.readsNetworks); err != nil {
				return nil, err
			} else if warning != "" {
				warnings = append(warnings, warning)
			}
		}
		kept = append(kept, rule)
	}
	c.found.noteOf("ACLs for this cluster's own topics, or for TWO_PHASE_COMMIT, are not copied: %s.", leftOut)
	c.found.noteOf("Some ACLs have hosts that Kafka could not match: %s.", warnings)
	return acl.Set(nil).With(kept, nil), nil
}

// noteUsers names the source's SCRAM users whom this cluster lacks, if the login may list them.
func (c *catalog) noteUsers(ctx context.Context) {
	response, err := within(ctx, func(ctx context.Context) (*kmsg.DescribeUserSCRAMCredentialsResponse, error) {
		return kmsg.NewPtrDescribeUserSCRAMCredentialsRequest().RequestWith(ctx, c.source.client)
	})
	if err != nil { // as before Kafka 2.7. Every start says that passwords do not come.
		return
	}
	var missing []string
	for _, user := range response.Results {
		if c.Latest().Users.ByName[user.User] == nil {
			missing = append(missing, user.User)
		}
	}
	c.found.noteOf("Users of the source cannot log in here until 'kauri user set' has given them passwords: %s.", missing)
}

// checkExposure refuses to copy a source's records to where anybody on the network could read what they cannot read there.
func (s *Service) checkExposure(ctx context.Context, from *source) error {
	rules, _, err := from.rules(ctx)
	if err != nil && !errors.Is(err, errACLsHidden) {
		return err
	}
	var lacks string
	switch exposed, open := s.Settings.BeyondLoopback(); {
	case open && from.Login.HasSecret():
		lacks = "asks for a login, and this cluster has a listener beyond loopback that does not"
	case exposed && !s.Settings.Security.ACLs && (rules != nil || err != nil):
		lacks = "has ACLs, and this cluster listens beyond loopback without an authorizer"
	default:
		return nil
	}
	return fmt.Errorf("the source %s. Secure this cluster first or, if its copies are meant to be open, give --allow-open", lacks)
}
