package api

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/auth"
)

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
