import { followGrpcCall, grpcCallIn, grpcExchange } from './grpc.js';
import { CALL_STATE, type Transport } from './transport.js';

/** Nest passes the payload, the context and gRPC's call. */
const NEST_ARGUMENTS = 3;

export const rpc: Transport = {
  /** The handlers of one pattern share all of Nest's arguments, so the state is one more. */
  stateOf(context) {
    const args = context.getArgs();
    if (!args.at(-1)?.[CALL_STATE])
      args[Math.max(args.length, NEST_ARGUMENTS)] = { [CALL_STATE]: {} };
    return args.at(-1)[CALL_STATE];
  },

  inputOf: (context) => context.getArgByIndex(0),

  /** The request is the transporter's context. A sender could forge a `user` in the payload. */
  exchangeOf(context) {
    const call = grpcCallIn(context);
    if (call) return grpcExchange(call);
    return { request: context.getArgByIndex(1), raw: undefined, response: undefined };
  },

  followEnd: followGrpcCall,
};
