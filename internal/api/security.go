package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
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

// lateHandshake and lateAuthenticate refuse SASL requests. A real login is over before any request
// gets to a handler; see [wire.Gate].
func lateHandshake(*wire.Call, *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	return &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code}
}

func lateAuthenticate(*wire.Call, *kmsg.SASLAuthenticateRequest) *kmsg.SASLAuthenticateResponse {
	return &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code, ErrorMessage: new("this listener has no SASL, or the client has logged in")}
}

var errUserTwice = kerrors.Refuse(kerr.DuplicateResource, "the request names this user twice")

var authorizeDescribeUserSCRAMCredentials = onCluster(opDescribe, func(request *kmsg.DescribeUserSCRAMCredentialsRequest, code int16) *kmsg.DescribeUserSCRAMCredentialsResponse {
	return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: code, Results: mapped(request.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) kmsg.DescribeUserSCRAMCredentialsResponseResult {
		return kmsg.DescribeUserSCRAMCredentialsResponseResult{User: u.Name, ErrorCode: code}
	})}
})

func (a securityAPI) describeUsers(_ *wire.Call, request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	users := a.Latest().Users.ByName
	names := mapped(request.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(users))
	}
	return &kmsg.DescribeUserSCRAMCredentialsResponse{Results: distinct(names, func(name *string) string { return *name }, func(name *string, twice bool) kmsg.DescribeUserSCRAMCredentialsResponseResult {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: *name}
		switch {
		case twice:
			result.ErrorCode, result.ErrorMessage = kerrors.Describe(errUserTwice)
		case users[*name] == nil:
			result.ErrorCode, result.ErrorMessage = kerrors.Describe(kerrors.Refuse(kerr.ResourceNotFound, "there is no such user"))
		default:
			for _, c := range users[*name] {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(c.Hash), Iterations: int32(c.Iterations)})
			}
		}
		return result
	})}
}

// alteredUsers has a name for each deletion, and then for each upsertion.
func alteredUsers(request *kmsg.AlterUserSCRAMCredentialsRequest) []string {
	return append(mapped(request.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
		mapped(request.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
}

var authorizeAlterUserSCRAMCredentials = onCluster(opAlter, func(request *kmsg.AlterUserSCRAMCredentialsRequest, code int16) *kmsg.AlterUserSCRAMCredentialsResponse {
	names := slices.Compact(slices.Sorted(slices.Values(alteredUsers(request))))
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: mapped(names, func(name string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: name, ErrorCode: code}
	})}
})

// alterUsers takes one change for each user, as Kafka does.
func (a securityAPI) alterUsers(call *wire.Call, request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	names, places := alteredUsers(request), map[string]int{}
	for i, name := range names {
		places[name] = i
	}
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: distinct(names, func(name *string) string { return *name }, func(name *string, twice bool) kmsg.AlterUserSCRAMCredentialsResponseResult {
		change, err := planUser(request, places[*name])
		change.Name, err = *name, cmp.Or(CheckUserName(*name), err)
		if twice {
			err = errUserTwice
		}
		if err == nil {
			_, err = a.Propose(call.Context, change)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: *name}
		result.ErrorCode, result.ErrorMessage = kerrors.Describe(err)
		return result
	})}
}

const maxUserBytes = 1 << 10 // of a name or a salt

// CheckUserName refuses a name that no user may have.
func CheckUserName(name string) error {
	if name == "" || len(name) > maxUserBytes || !utf8.ValidString(name) {
		return kerrors.Refuse(kerr.UnacceptableCredential, "a user's name must be UTF-8 of 1 to %d bytes", maxUserBytes)
	}
	return nil
}

var errHash = kerrors.Refuse(kerr.UnsupportedSaslMechanism, "the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512")

// planUser returns the change for the name at an index of [alteredUsers].
func planUser(request *kmsg.AlterUserSCRAMCredentialsRequest, place int) (metadata.ChangeUser, error) {
	change := metadata.ChangeUser{Secret: []byte(rand.Text())}
	if place < len(request.Deletions) {
		if change.Remove = []auth.Hash{auth.Hash(request.Deletions[place].Mechanism)}; !change.Remove[0].Known() {
			return change, errHash
		}
		return change, nil
	}
	u := request.Upsertions[place-len(request.Deletions)]
	switch hash := auth.Hash(u.Mechanism); {
	case !hash.Known():
		return change, errHash
	case u.Iterations < auth.MinIterations || u.Iterations > auth.MaxIterations:
		return change, kerrors.Refuse(kerr.UnacceptableCredential, "the iterations must be from %d to %d", auth.MinIterations, auth.MaxIterations)
	case len(u.Salt) == 0 || len(u.Salt) > maxUserBytes || len(u.SaltedPassword) != hash.Size():
		return change, kerrors.Refuse(kerr.UnacceptableCredential, "the salt must have 1 to %d bytes, and the salted password %d", maxUserBytes, hash.Size())
	default:
		change.Set = []auth.Credential{auth.FromSalted(hash, int(u.Iterations), u.Salt, u.SaltedPassword)}
		return change, nil
	}
}
