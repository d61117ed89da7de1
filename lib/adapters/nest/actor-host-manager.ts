import { catchError, isObservable, throwError } from 'rxjs';
import { Gate } from '../../core/actors/gate.js';
import type { Handler } from '../../core/actors/handler.js';
import { quoted } from '../../core/message/route.js';
import { oneOf } from '../../core/runtime/checks.js';
import type { KinoNode } from '../../node/kino-node.js';
import { handlerNamesOf, mailboxOf } from './actor.js';
import { bindingOf } from './binding.js';
import { ControllerHandler, explainError } from './controller-handler.js';
import type { Method } from './inherit-metadata.js';
import type { KinoContext } from './kino-context.js';
import { extrasOf, parametersOf, RpcParamtype } from './nest-internals.js';

/** Which host `assignActor` chooses. */
export enum ActorHostInstancePolicy {
  /** The first host that has none of the actor's routes, or else a new one. */
  TryReuseExisting = 'TryReuseExisting',
  AlwaysCreateNew = 'AlwaysCreateNew',
}

/** A group of actors with at most one handler for each route. */
export interface ActorHost {
  readonly actors: readonly object[];
}

/** An actor that has been assigned. */
export interface ActorHandle {
  readonly host: ActorHost;
  /** Withdraws its routes, and resolves when it has finished the work that it accepted. */
  remove(): Promise<void>;
}

class ActorGroup implements ActorHost {
  readonly members = new Set<{ actor: object }>();
  readonly routes = new Set<string>();

  get actors(): object[] {
    return Array.from(this.members, ({ actor }) => actor);
  }
}

const checkPolicy = oneOf(...Object.values(ActorHostInstancePolicy));

/**
 * Adds and removes actors while the app runs. An actor is any object with `@MessageHandler` methods.
 * Nest's guards, pipes, interceptors and filters do not apply to it: they need a controller.
 */
export class ActorHostManager {
  readonly #node: KinoNode;
  readonly #hosts = new Set<ActorGroup>();
  /** An instance has one mailbox, however often it is assigned. */
  readonly #mailboxes = new WeakMap<object, Gate>();

  /** @internal */
  constructor(node: KinoNode) {
    this.#node = node;
  }

  /** The hosts that have actors, oldest first. */
  get hosts(): ActorHost[] {
    return [...this.#hosts];
  }

  /** This app can send to the actor at once, and other nodes as soon as they have heard of it. */
  assignActor(actor: object, policy = ActorHostInstancePolicy.TryReuseExisting): ActorHandle {
    const mayReuse = checkPolicy(policy, 'policy') === ActorHostInstancePolicy.TryReuseExisting;
    const handlers = this.#handlersOf(actor);
    const fits = ({ routes }: ActorGroup): boolean =>
      handlers.every(({ route }) => !routes.has(route));
    const host = (mayReuse && [...this.#hosts].find(fits)) || new ActorGroup();
    const member = { actor };
    this.#node.addHandlers(handlers);
    this.#hosts.add(host);
    host.members.add(member);
    for (const { route } of handlers) host.routes.add(route);

    let removing: Promise<void> | undefined;
    const remove = (): Promise<void> => {
      host.members.delete(member);
      for (const { route } of handlers) host.routes.delete(route);
      if (host.members.size === 0) this.#hosts.delete(host);
      return this.#node.removeHandlers(handlers);
    };
    return { host, remove: () => (removing ??= remove()) };
  }

  #handlersOf(actor: object): Handler[] {
    if (typeof actor !== 'object' || actor === null) {
      throw new TypeError('assignActor takes an instance, such as new StockActor(), not a class.');
    }
    const { scheduler } = this.#node.core.inbox;
    const { name } = actor.constructor;
    const mailbox = mailboxOf(actor);
    if (mailbox && !this.#mailboxes.has(actor))
      this.#mailboxes.set(actor, new Gate(mailbox.concurrency, scheduler));
    const gate = this.#mailboxes.get(actor);
    const handlers = handlerNamesOf(Object.getPrototypeOf(actor)).map((key) => {
      const extras = extrasOf(Reflect.get(Object.getPrototypeOf(actor), key));
      if (!extras.messageClass) {
        throw new TypeError(
          `${name}.${key} has a pattern, which needs a controller. An actor takes @MessageHandler.`,
        );
      }
      const method = { type: actor.constructor, name: `${name}.${key}` };
      const declaration = { pattern: '', isEventHandler: false, extras, method };
      const binding = bindingOf(declaration, scheduler, gate);
      return new ControllerHandler({ ...binding, pipeline: pipelineOf(actor, key) });
    });
    const twice = handlers.find(
      ({ route }, index) => handlers.findIndex((other) => other.route === route) < index,
    );
    if (twice)
      throw new TypeError(
        `${name} has two handlers for ${quoted(twice.route)}. An actor may have one.`,
      );
    if (handlers.length === 0)
      this.#node.runtime.log.warn(`The actor ${name} has no @MessageHandler method.`);
    return handlers;
  }
}

/** Calls the method as Nest would with nothing around it but its default exception filter. */
function pipelineOf(
  actor: object,
  key: string,
): (data: unknown, context: KinoContext) => Promise<unknown> {
  const parameters = parametersOf(actor.constructor, key);
  return async (data, context) => {
    // The second parameter is the context even without `@Ctx()`.
    const args = [data, context];
    for (const { kind, index, data: field } of parameters) {
      if (kind === RpcParamtype.CONTEXT) args[index] = context;
      if (kind === RpcParamtype.PAYLOAD) args[index] = field ? Object(data)[field as string] : data;
    }
    const result = await (Reflect.get(actor, key) as Method).apply(actor, args);
    return isObservable(result)
      ? result.pipe(catchError((error) => throwError(() => explainError(error))))
      : result;
  };
}
