package wire

import (
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	apiVersionsKey = int16(kmsg.ApiVersions)
	maxAPIVersions = 4
)

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func versionsOf(apis map[int16]API) (versions []kmsg.ApiVersionsResponseApiKey) {
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		versions = append(versions, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: apis[key].min, MaxVersion: apis[key].max})
	}
	return versions
}

func (s *Server) apiVersions(_ *Call, request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	if request.Version >= 3 &&
		(!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)) {
		response.ErrorCode = kerr.InvalidRequest.Code
		return response
	}
	response.ApiKeys = s.versions
	for _, feature := range s.config.Features {
		response.FinalizedFeaturesEpoch = 0
		response.FinalizedFeatures = append(response.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: feature.Name, MinVersionLevel: feature.Level, MaxVersionLevel: feature.Level})
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: feature.Name, MinVersion: feature.Level, MaxVersion: feature.Level})
	}
	return response
}

// unsupportedAPIVersions answers an ApiVersions request that is too new. It goes out in
// the layout of version 0, and the client tries again with the version that it names.
func unsupportedAPIVersions() *kmsg.ApiVersionsResponse {
	itself := kmsg.ApiVersionsResponseApiKey{ApiKey: apiVersionsKey, MaxVersion: maxAPIVersions}
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: []kmsg.ApiVersionsResponseApiKey{itself}}
}
