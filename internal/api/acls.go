package api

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

// securityAPI manages the ACLs and the SCRAM users, which are part of the metadata.
type securityAPI struct{ *Node }

var errNoACLs = kerrors.Refuse(kerr.SecurityDisabled, "ACLs are off; turn them on with authorizer.class.name=StandardAuthorizer")

// checkACL gives the result of checking an ACL or a filter its error code.
func (a securityAPI) checkACL(err error) error {
	switch {
	case !a.Settings.Security.ACLs:
		return errNoACLs
	case err != nil:
		return kerrors.Refuse(kerr.InvalidRequest, "%v", err)
	}
	return nil
}

var authorizeDescribeACLs = onCluster(opDescribe, func(_ *kmsg.DescribeACLsRequest, code int16) *kmsg.DescribeACLsResponse {
	return &kmsg.DescribeACLsResponse{ErrorCode: code}
})

func (a securityAPI) describeACLs(_ *wire.Call, request *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	filter := &acl.Filter{
		ResourceType: request.ResourceType, ResourceName: request.ResourceName, ResourcePatternType: request.ResourcePatternType,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, PermissionType: request.PermissionType,
	}
	response := kmsg.NewPtrDescribeACLsResponse()
	if response.ErrorCode, response.ErrorMessage = kerrors.Describe(a.checkACL(filter.Check())); response.ErrorCode != 0 {
		return response
	}
	var last acl.Rule
	for _, r := range a.Latest().ACLs.Matching(filter) {
		if r.Kind != last.Kind || r.Name != last.Name || r.Pattern != last.Pattern {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{ResourceType: r.Kind, ResourceName: r.Name, ResourcePatternType: r.Pattern})
		}
		rules := &response.Resources[len(response.Resources)-1].ACLs
		*rules, last = append(*rules, kmsg.DescribeACLsResponseResourceACL{Principal: r.Principal, Host: r.Host, Operation: r.Operation, PermissionType: r.Permission}), r
	}
	return response
}

var authorizeCreateACLs = onCluster(opAlter, func(request *kmsg.CreateACLsRequest, code int16) *kmsg.CreateACLsResponse {
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{{ErrorCode: code}}, len(request.Creations))}
})

func (a securityAPI) createACLs(call *wire.Call, request *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	var change metadata.ChangeACLs
	errs := mapped(request.Creations, func(c kmsg.CreateACLsRequestCreation) error {
		rule := acl.Rule{
			Kind: c.ResourceType, Name: c.ResourceName, Pattern: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		err := a.checkACL(rule.Check())
		if err == nil {
			change.Add = append(change.Add, rule)
		}
		return err
	})
	failure := a.changeACLs(call.Context, change)
	return &kmsg.CreateACLsResponse{Results: mapped(errs, func(err error) (result kmsg.CreateACLsResponseResult) {
		result.ErrorCode, result.ErrorMessage = kerrors.Describe(cmp.Or(err, failure))
		return result
	})}
}

// maxMatches bounds the rules that one request's filters match, repeats included.
const maxMatches = 100_000

var authorizeDeleteACLs = onCluster(opAlter, func(request *kmsg.DeleteACLsRequest, code int16) *kmsg.DeleteACLsResponse {
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code}}, len(request.Filters))}
})

func (a securityAPI) deleteACLs(call *wire.Call, request *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	var change metadata.ChangeACLs
	rules := a.Latest().ACLs
	results := mapped(request.Filters, func(f kmsg.DeleteACLsRequestFilter) (result kmsg.DeleteACLsResponseResult) {
		filter := (*acl.Filter)(&f)
		err := a.checkACL(filter.Check())
		if err == nil && len(change.Remove) >= maxMatches {
			err = kerrors.Refuse(kerr.InvalidRequest, "the filters before this one match %d ACLs already", len(change.Remove))
		}
		result.ErrorCode, result.ErrorMessage = kerrors.Describe(err)
		if err != nil {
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
	if err := a.changeACLs(call.Context, change); err != nil {
		code, message := kerrors.Describe(err)
		results = slices.Repeat([]kmsg.DeleteACLsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(results))
	}
	return &kmsg.DeleteACLsResponse{Results: results}
}

func (a securityAPI) changeACLs(ctx context.Context, change metadata.ChangeACLs) (err error) {
	if change.Add != nil || change.Remove != nil {
		_, err = a.Propose(ctx, change)
		a.ApplyLatest()
	}
	return err
}
