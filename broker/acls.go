package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/acl"
)

var errNoACLs = kerrors.Refuse(kerr.SecurityDisabled, "ACLs are off; turn them on with authorizer.class.name=StandardAuthorizer")

// checkACL words what is wrong with a rule or a filter.
func (b *Broker) checkACL(err error) error {
	switch {
	case !b.settings.Security.ACLs:
		return errNoACLs
	case err != nil:
		return kerrors.Refuse(kerr.InvalidRequest, "%v", err)
	}
	return nil
}

// warnOfUnclearHosts names the stored rules that could not be created today, since they do not
// do what their authors may think: a host name matches no client.
func (b *Broker) warnOfUnclearHosts() {
	const mostNamed = 10
	named := 0
	for _, r := range b.node.Image().ACLs {
		if err := r.CheckHost(); err != nil && named < mostNamed {
			b.logger.Warn("an ACL does not match the clients that its host seems to name; replace it", "acl", r.String(), "reason", err)
			named++
		}
	}
}

func (b *Broker) describeACLs(_ *wire.Call, request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	filter := &acl.Filter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	}
	response := kmsg.NewPtrDescribeACLsResponse()
	if response.ErrorCode, response.ErrorMessage = kerrors.Describe(b.checkACL(filter.Check())); response.ErrorCode != 0 {
		return response
	}
	var last acl.Rule
	for _, r := range b.node.Image().ACLs.Matching(filter) {
		if r.Kind != last.Kind || r.Name != last.Name || r.Pattern != last.Pattern {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{ResourceType: r.Kind, ResourceName: r.Name, ResourcePatternType: r.Pattern})
		}
		rules := &response.Resources[len(response.Resources)-1].ACLs
		*rules, last = append(*rules, kmsg.DescribeACLsResponseResourceACL{Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission}), r
	}
	return response
}

func (b *Broker) createACLs(call *wire.Call, request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	var change metadata.ChangeACLs
	errs := mapped(request.Creations, func(c kmsg.CreateACLsRequestCreation) error {
		rule := acl.Rule{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		err := b.checkACL(rule.Check())
		if err == nil {
			change.Add = append(change.Add, rule)
		}
		return err
	})
	failure := b.changeACLs(call.Context, change)
	return &kmsg.CreateACLsResponse{Results: mapped(errs, func(err error) (result kmsg.CreateACLsResponseResult) {
		result.ErrorCode, result.ErrorMessage = kerrors.Describe(cmp.Or(err, failure))
		return result
	})}
}

// maxMatches bounds the rules that one request's filters match, repeats included.
const maxMatches = 100_000

func (b *Broker) deleteACLs(call *wire.Call, request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	var change metadata.ChangeACLs
	rules := b.node.Image().ACLs
	results := mapped(request.Filters, func(f kmsg.DeleteACLsRequestFilter) (result kmsg.DeleteACLsResponseResult) {
		filter := (*acl.Filter)(&f)
		err := b.checkACL(filter.Check())
		if err == nil && len(change.Remove) >= maxMatches {
			err = kerrors.Refuse(kerr.InvalidRequest, "the filters before this one match %d ACLs already", len(change.Remove))
		}
		if result.ErrorCode, result.ErrorMessage = kerrors.Describe(err); err != nil {
			return result
		}
		for _, r := range rules.Matching(filter) {
			change.Remove = append(change.Remove, r)
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: r.Kind, ResourceName: r.Name, ResourcePatternType: r.Pattern,
				Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission,
			})
		}
		return result
	})
	if err := b.changeACLs(call.Context, change); err != nil {
		code, message := kerrors.Describe(err)
		results = slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(results))
	}
	return &kmsg.DeleteACLsResponse{Results: results}
}

func (b *Broker) changeACLs(ctx context.Context, change metadata.ChangeACLs) (err error) {
	if change.Add != nil || change.Remove != nil {
		_, err = b.propose(ctx, 0, change)
		b.catchUp()
	}
	return err
}
